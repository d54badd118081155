/* A periodic HPET timer runs on while its interrupt is off, and interrupts once that is on. */
#include "runtime.h"

#define HPET(offset) AT(uint32_t, 0xfed00000 + (offset))
#define CONFIGURATION HPET(0x10)
#define COUNTER HPET(0xf0)
#define TIMER HPET(0x100)
#define COMPARATOR HPET(0x108)

enum { RUNS = 1, REPLACES_PIT = 2 };
enum { INTERRUPTS = 0x4, PERIODIC = 0x8, SETS_COMPARATOR = 0x40, NARROW = 0x100 };

#define PERIOD 100000
#define SILENT_PERIODS 20

static volatile unsigned ticks;

HANDLER on_tick(Frame *frame __attribute__((unused)))
{
    ticks++;
    out8(0x20, 0x20);
}

void guest_main(void)
{
    unsigned before;

    set_handler(32, on_tick);
    TIMER = PERIODIC | SETS_COMPARATOR | NARROW;
    COMPARATOR = PERIOD;
    CONFIGURATION = RUNS | REPLACES_PIT;
    start_timer(0);
    while (COUNTER < PERIOD) {
    }
    before = ticks;
    while (COUNTER < SILENT_PERIODS * PERIOD) {
    }
    CONFIGURATION = REPLACES_PIT;
    report("silent_ticks", ticks - before);
    report("period", PERIOD);
    report("counter", COUNTER);
    report("comparator", COMPARATOR);
    CONFIGURATION = RUNS | REPLACES_PIT;
    while (COUNTER < 2 * SILENT_PERIODS * PERIOD) {
    }
    before = ticks;
    TIMER = PERIODIC | NARROW | INTERRUPTS;
    while (ticks - before < 3) {
        __asm__ volatile("hlt");
    }
    report("ticks", ticks - before);
}
