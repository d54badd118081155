/*
 * All CPUs count under a lock that spins with PAUSE, and under one that spins without. Then the
 * first one sends each other an interrupt and an NMI, and starts the last one a second time.
 */
#include "smp.h"

#define ROUNDS 300
#define WAKE 40
#define TICK 41
/* Each CPU has a page of its own from here on. */
#define OWN_PAGES 0x40000000

volatile unsigned cpu_count, polite_count, rude_count, restarts;
volatile unsigned woken[MOST_CPUS], nmis[MOST_CPUS], ticks[MOST_CPUS];
static volatile int polite_lock, rude_lock;
static volatile unsigned arrived;

HANDLER on_wake(Frame *frame)
{
    (void)frame;
    woken[cpu_number()]++;
    end_interrupt();
}

HANDLER on_tick(Frame *frame)
{
    (void)frame;
    ticks[cpu_number()]++;
    end_interrupt();
}

HANDLER on_nmi(Frame *frame)
{
    (void)frame;
    nmis[cpu_number()]++;
}

/* Long enough that turns end while a lock is held. */
static void add_slowly(volatile unsigned *count)
{
    unsigned before = *count;

    for (int i = 0; i < 20; i++) {
        AT(unsigned, OWN_PAGES + 4096 * cpu_number()) += 1;
    }
    *count = before + 1;
}

static void count_politely(void)
{
    while (__atomic_exchange_n(&polite_lock, 1, __ATOMIC_ACQUIRE)) {
        pause();
    }
    add_slowly(&polite_count);
    polite_lock = 0;
}

static void count_rudely(void)
{
    while (__atomic_exchange_n(&rude_lock, 1, __ATOMIC_ACQUIRE)) {
    }
    add_slowly(&rude_count);
    rude_lock = 0;
}

static void wait_for_all(unsigned round)
{
    __atomic_add_fetch(&arrived, 1, __ATOMIC_SEQ_CST);
    while (arrived < round * cpu_count) {
        pause();
    }
}

void work(void)
{
    wait_for_all(1);
    start_local_timer(TICK, 200);
    __asm__ volatile("sti");
    for (int i = 0; i < ROUNDS; i++) {
        count_politely();
        count_rudely();
    }
    while (!ticks[cpu_number()]) {
        __asm__ volatile("hlt");
    }
    start_local_timer(TICK, 0);
    wait_for_all(2);
}

void restarted(void)
{
    restarts++;
}

void finished(void)
{
    report("polite", polite_count);
    report("rude", rude_count);
    report("restarts", restarts);
}

void guest_main(void)
{
    start_paging();
    cpu_count = cpus_on_board();
    for (unsigned cpu = 0; cpu < cpu_count; cpu++) {
        *entry_for(current_root(), OWN_PAGES + 4096 * cpu, 1) = (uintptr_t)new_frame() | P | RW;
    }
    out8(0x21, 0xff);
    set_handler(2, on_nmi);
    set_handler(WAKE, on_wake);
    set_handler(TICK, on_tick);
    enable_apic();
    start_cpus(cpu_count, work);
    work();
    for (unsigned cpu = 1; cpu < cpu_count; cpu++) {
        send_ipi(cpu, WAKE);
        while (!woken[cpu]) {
            pause();
        }
        send_ipi(cpu, IPI_NMI);
        while (!nmis[cpu]) {
        }
    }
    if (cpu_count > 1) {
        start_cpu(cpu_count - 1, restarted);
        while (!restarts) {
            pause();
        }
    }
    finished();
}
