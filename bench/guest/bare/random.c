/* Adds 1 to COUNT random words in 1 GiB. */
#include "job.h"

#define SIZE (1024ul * MEGABYTE)
#define CHECKED MEGABYTE

static uint64_t expected;

static void prepare(void)
{
    map_arena(SIZE);
}

static void work(void)
{
    uint64_t state = 1, checked = 0;

    for (uint64_t i = 0; i < COUNT; i++) {
        uint64_t offset = next_random(&state) % SIZE & ~7ul;

        AT(uint64_t, ARENA + offset) += 1;
        checked += offset < CHECKED;
    }
    expected = checked;
}

static bool is_right(void)
{
    uint64_t sum = 0;

    for (uint64_t offset = 0; offset < CHECKED; offset += 8) {
        sum += AT(uint64_t, ARENA + offset);
    }
    return sum == expected;
}
