/* COUNT byte stores over 96 MiB, each to another page than the one before. */
#include "job.h"

#define SIZE (96 * MEGABYTE)
/* It shares no factor with the size, so no byte is written twice. */
#define STRIDE 4099

static void prepare(void)
{
    map_arena(SIZE);
}

static void work(void)
{
    for (uint64_t i = 0; i < COUNT; i++) {
        AT(uint8_t, ARENA + i * STRIDE % SIZE) = i | 1;
    }
}

static bool is_right(void)
{
    for (uint64_t i = 0; i < COUNT; i += 101) {
        if (AT(uint8_t, ARENA + i * STRIDE % SIZE) != (uint8_t)(i | 1)) {
            return false;
        }
    }
    return true;
}
