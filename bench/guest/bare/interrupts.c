/* Two CPUs wake each other COUNT times with IPIs, while each has a timer of 10 kHz. */
#include "job.h"

#define TICK 32
#define WAKE 33

static volatile unsigned sent[2], woken[2];

HANDLER on_tick(Frame *frame __attribute__((unused)))
{
    end_interrupt();
}

HANDLER on_wake(Frame *frame __attribute__((unused)))
{
    woken[cpu_number()]++;
    end_interrupt();
}

static void wake(unsigned cpu)
{
    sent[cpu]++;
    send_ipi(cpu, WAKE);
}

static void sleep_until(unsigned cpu, unsigned count)
{
    while (woken[cpu] < count) {
        __asm__ volatile("sti; hlt; cli" : : : "memory");
    }
}

static void answer(void)
{
    start_local_timer(TICK, 100);
    for (unsigned i = 1; i <= COUNT; i++) {
        sleep_until(1, i);
        wake(0);
    }
}

static void prepare(void)
{
    out8(0x21, 0xff);
    set_handler(TICK, on_tick);
    set_handler(WAKE, on_wake);
    start_cpu(1, answer);
}

static void work(void)
{
    start_local_timer(TICK, 100);
    for (unsigned i = 1; i <= COUNT; i++) {
        wake(1);
        sleep_until(0, i);
    }
}

static bool is_right(void)
{
    return woken[0] == COUNT && woken[1] == COUNT && sent[0] == COUNT && sent[1] == COUNT;
}
