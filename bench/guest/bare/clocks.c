/* Polls the time-stamp counter and ACPI's timer, as a delay loop does. Each reading is an event. */
#include "job.h"

#define ACPI_TIMER 0x608

static bool went_back, has_moved;

static void prepare(void)
{
}

static void work(void)
{
    uint64_t last = 0;
    uint32_t first = in32(ACPI_TIMER);

    for (int i = 0; i < COUNT; i++) {
        uint64_t now = __builtin_ia32_rdtsc();

        went_back |= now < last;
        last = now;
        if (i % 4 == 3) {
            has_moved |= in32(ACPI_TIMER) != first;
        }
    }
}

static bool is_right(void)
{
    return has_moved && !went_back;
}
