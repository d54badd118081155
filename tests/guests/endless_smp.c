/*
 * At each tick of its timer, each CPU maps another frame at its own page, in its own address space.
 * A `q` at the serial port ends it.
 */
#include "smp.h"

#define WINDOW 0x40000000
#define FRAME(n) (0x200000 + 0x1000 * (n))
#define FRAMES 16
#define TICK 40

static Entry *roots[MOST_CPUS];
static volatile uint64_t rounds[MOST_CPUS];

HANDLER on_tick(Frame *frame)
{
    (void)frame;
    end_interrupt();
}

static void one_round(void)
{
    unsigned cpu = cpu_number();

    *entry_for(roots[cpu], WINDOW, 1) = FRAME(cpu * FRAMES + rounds[cpu] % FRAMES) | P | RW;
    WRITE_CR(3, roots[cpu]);
    for (unsigned at = 0; at < 4096; at += 8) {
        AT(uint64_t, WINDOW + at) = rounds[cpu] * at;
    }
    rounds[cpu]++;
    __asm__ volatile("sti; hlt");
}

static void work(void)
{
    start_local_timer(TICK, 10000);
    for (;;) {
        one_round();
    }
}

void guest_main(void)
{
    unsigned count = cpus_on_board();

    for (unsigned cpu = 0; cpu < count; cpu++) {
        map_kernel(roots[cpu] = new_frame());
        entry_for(roots[cpu], WINDOW, 1);
    }
    out8(0x21, 0xff);
    set_handler(TICK, on_tick);
    start_cpus(count, work);
    start_local_timer(TICK, 10000);
    while (!(in8(0x3fd) & 1) || in8(0x3f8) != 'q') {
        uint64_t before = rounds[count - 1];

        do {
            one_round();
        } while (rounds[count - 1] == before);
        report("round", rounds[0]);
    }
}
