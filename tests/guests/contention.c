/*
 * A correct kernel with no user mode, in which every CPU remaps pages that all of them read. They
 * contend for one lock to make their shootdowns, and vary how they flush, send and wait.
 */
#include "smp.h"

#define PAGE(number) (0x40000000 + 4096 * (number))
#define FRAME(number) (0x1f0000 + 4096 * (number))
#define ROUNDS 40
#define TIMER 39
#define SHOOTDOWN 40
#define ALL_BUT_SELF (3 << 18)

static unsigned cpu_count, seeds[MOST_CPUS];
static volatile unsigned is_locked, awaited, finished;
static volatile uintptr_t target;

static unsigned below(unsigned limit)
{
    unsigned *seed = &seeds[cpu_number()];

    *seed = *seed * 1103515245 + 12345 + 2 * cpu_number();
    return (*seed >> 16) % limit;
}

static void work(unsigned most)
{
    for (volatile unsigned left = below(most); left; left--) {
    }
}

static void read_the_others_pages(void)
{
    for (unsigned cpu = 0; cpu < cpu_count; cpu++) {
        if (cpu != cpu_number()) {
            AT(char, PAGE(cpu));
        }
    }
}

HANDLER on_timer(Frame *frame __attribute__((unused)))
{
    read_the_others_pages();
    end_interrupt();
}

HANDLER on_shootdown(Frame *frame __attribute__((unused)))
{
    read_the_others_pages();
    invlpg(target);
    /* So that the next shootdown finds an entry, even on a CPU that only spins until then. */
    read_the_others_pages();
    __sync_fetch_and_sub(&awaited, 1);
    end_interrupt();
}

static void shoot_down(uintptr_t address)
{
    unsigned pauses = below(2);

    while (__sync_lock_test_and_set(&is_locked, 1)) {
        if (pauses) {
            pause();
        }
    }
    target = address;
    awaited = cpu_count - 1;
    if (below(2)) {
        send_ipi(0, ALL_BUT_SELF | SHOOTDOWN);
    } else {
        for (unsigned cpu = 1; cpu < cpu_count; cpu++) {
            send_ipi((cpu_number() + cpu) % cpu_count, SHOOTDOWN);
        }
    }
    while (awaited) {
        if (pauses) {
            pause();
        }
    }
    __sync_lock_release(&is_locked);
}

static void remap(void)
{
    uintptr_t address = PAGE(cpu_number());
    unsigned order = below(3);

    *entry_for(current_root(), address, 1) ^= FRAME(0) ^ FRAME(1);
    work(3000);
    if (order == 0) {
        invlpg(address);
    } else if (order == 1) {
        WRITE_CR(3, READ_CR(3));
    }
    shoot_down(address);
    invlpg(address);
}

static void run(void)
{
    start_local_timer(TIMER, 500);
    for (unsigned round = 0; round < ROUNDS; round++) {
        __asm__ volatile("cli");
        work(below(8) ? 100 : 50000);
        read_the_others_pages();
        __asm__ volatile("sti");
        remap();
    }
    __sync_fetch_and_add(&finished, 1);
}

static void run_once_all_have_started(void)
{
    while (!target) {
        pause();
    }
    run();
}

void guest_main(void)
{
    start_paging();
    cpu_count = cpus_on_board();
    for (unsigned cpu = 0; cpu < cpu_count; cpu++) {
        *entry_for(current_root(), PAGE(cpu), 1) = FRAME(0) | P | RW;
    }
    /* Only the local timers interrupt. */
    out8(0x21, 0xff);
    set_handler(TIMER, on_timer);
    set_handler(SHOOTDOWN, on_shootdown);
    start_cpus(cpu_count, run_once_all_have_started);
    target = PAGE(0);
    run();
    while (finished < cpu_count) {
        pause();
    }
    out8(0xf4, 0);
}
