/* The first IDE disk. */
#pragma once

#include "job.h"

#define DATA 0x1f0
#define COMMAND 0x1f7
#define BUSY 0x80

static inline void wait_for_disk(void)
{
    while (in8(COMMAND) & BUSY) {
    }
}

/* It takes up to 256 sectors. */
static inline void start_disk(uint8_t command, uint32_t first, unsigned sectors)
{
    wait_for_disk();
    out8(0x1f6, 0xe0);
    out8(0x1f2, sectors);
    out8(0x1f3, first);
    out8(0x1f4, first >> 8);
    out8(0x1f5, first >> 16);
    out8(COMMAND, command);
}
