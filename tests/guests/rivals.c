/*
 * CPUs that spin with no exit and no interrupt, until they have taken over from each other many
 * times. So however fast the host is, their turns must end by force, and in all sorts of places.
 */
#include "smp.h"

#define HANDOVERS 80
#define PASSES 24
#define PAGE 0x40000000
#define FRAME(n) (0x130000 + 0x1000 * (n))
#define BULK 0x800000
#define BULK_PAGES 4200
#define CR4_OSFXSR 0x200

static volatile unsigned cpu_count, owner, handovers, count, counts[MOST_CPUS], baton, done;
static volatile unsigned backwards, stale_reads, stale_after_flush, foreign_registers;
static volatile uint64_t last_tsc;
static volatile int lock;
static volatile Entry *pte;

static void check_clock(void)
{
    uint64_t now = __builtin_ia32_rdtsc();

    backwards += now < last_tsc;
    last_tsc = now;
}

static void dawdle(unsigned rounds)
{
    while (rounds--) {
        __asm__ volatile("");
    }
}

static void count_under_lock(unsigned me)
{
    while (handovers < HANDOVERS) {
        while (__atomic_exchange_n(&lock, 1, __ATOMIC_ACQUIRE)) {
        }
        unsigned before = count;

        if (owner != me) {
            owner = me;
            handovers++;
            check_clock();
        }
        dawdle(300);
        count = before + 1;
        counts[me]++;
        lock = 0;
        dawdle(600);
    }
}

/* So many that a checkpoint must come, while the other CPUs spin. */
void write_many_pages(void)
{
    for (uintptr_t at = BULK; at < BULK + 0x1000 * BULK_PAGES; at += 0x1000) {
        *entry_for(current_root(), at, 2) = at >> 21 << 21 | P | RW | A | D | PS;
        AT(uint8_t, at) = 0;
    }
}

/* Each holder moves the page to the next frame, and flushes only its own TLB. */
static void pass_baton(unsigned me)
{
    for (unsigned mine = me; mine < PASSES; mine += cpu_count) {
        while (baton != mine) {
        }
        if (mine == PASSES / 2) {
            write_many_pages();
        }
        stale_reads += AT(uint8_t, PAGE) != mine;
        *pte = FRAME(mine + 1) | P | A;
        invlpg(PAGE);
        stale_after_flush += AT(uint8_t, PAGE) != mine + 1;
        baton++;
    }
}

static void work(void)
{
    unsigned me = cpu_number(), vector;

    WRITE_CR(8, me + 1);
    __asm__ volatile("movd %0, %%xmm7" : : "r"(me + 1));
    count_under_lock(me);
    pass_baton(me);
    __asm__ volatile("movd %%xmm7, %0" : "=r"(vector));
    __atomic_add_fetch(&foreign_registers, vector != me + 1 || READ_CR(8) != me + 1,
                       __ATOMIC_SEQ_CST);
    __atomic_add_fetch(&done, 1, __ATOMIC_SEQ_CST);
}

static void work_with_the_rest(void)
{
    while (!cpu_count) {
    }
    work();
}

void guest_main(void)
{
    unsigned lost;

    start_paging();
    WRITE_CR(4, READ_CR(4) | CR4_OSFXSR);
    for (unsigned frame = 0; frame <= PASSES; frame++) {
        AT(uint8_t, FRAME(frame)) = frame;
    }
    pte = entry_for(current_root(), PAGE, 1);
    *pte = FRAME(0) | P | A;
    start_cpus(cpus_on_board(), work_with_the_rest);
    cpu_count = cpus_on_board();
    work();
    while (done < cpu_count) {
    }
    lost = count;
    for (unsigned cpu = 0; cpu < cpu_count; cpu++) {
        lost -= counts[cpu];
    }
    report("lost", lost);
    report("backwards", backwards);
    report("foreign", foreign_registers);
    report("flushed", stale_after_flush);
    report("stale", stale_reads);
}
