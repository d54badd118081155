/*
 * Shootdowns with logical destinations, on three CPUs and with no user mode. Each has a vector and
 * a page of its own, and each stale access has a label use_NAME.
 */
#include "smp.h"

#define LOGICAL 0x800
#define FRAME 0x1f0000
enum { TO_BOTH = 40, TO_ONE, IGNORED };

#define USE(name)                                                                                  \
    __asm__ volatile(".globl use_" #name "\nuse_" #name ": cmpb $0, (%0)" : : "r"(target))

static void (*volatile jobs[MOST_CPUS])(void);
static volatile uintptr_t target = 0x40000000;
static volatile int has_answered[MOST_CPUS];

static void serve(void)
{
    __asm__ volatile("sti");
    for (;; pause()) {
        if (jobs[cpu_number()]) {
            jobs[cpu_number()]();
            jobs[cpu_number()] = NULL;
        }
    }
}

static void run_on(unsigned cpu, void (*job)(void))
{
    for (jobs[cpu] = job; jobs[cpu];) {
        pause();
    }
}

HANDLER flush(Frame *frame __attribute__((unused)))
{
    invlpg(target);
    has_answered[cpu_number()] = 1;
    end_interrupt();
}

HANDLER forget_to_flush(Frame *frame __attribute__((unused)))
{
    has_answered[cpu_number()] = 1;
    end_interrupt();
}

static void touch(void)
{
    AT(char, target);
}

static void unmap_a_shared_page(void)
{
    volatile Entry *pte = entry_for(current_root(), target += 4096, 1);

    *pte = FRAME | P | RW;
    run_on(1, touch);
    run_on(2, touch);
    *pte = 0;
    invlpg(target);
}

static void shoot_down(unsigned cpu, unsigned vector)
{
    has_answered[cpu] = 0;
    send_ipi(1 << cpu, LOGICAL | vector);
    while (!has_answered[cpu]) {
        pause();
    }
}

static void read_before_its_turn(void)
{
    USE(before_its_turn);
}

static void read_left_out(void)
{
    USE(left_out);
}

static void read_after_the_handler(void)
{
    USE(after_the_handler);
}

void guest_main(void)
{
    start_paging();
    set_handler(TO_BOTH, flush);
    set_handler(TO_ONE, flush);
    set_handler(IGNORED, forget_to_flush);
    start_cpus(3, serve);

    unmap_a_shared_page();
    shoot_down(1, TO_BOTH);
    run_on(2, read_before_its_turn);
    shoot_down(2, TO_BOTH);

    unmap_a_shared_page();
    shoot_down(1, IGNORED);
    run_on(1, read_after_the_handler);

    unmap_a_shared_page();
    shoot_down(1, TO_ONE);
    run_on(2, read_left_out);
}
