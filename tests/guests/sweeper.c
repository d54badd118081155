/*
 * It sweeps over nearly all of RAM for ever, and leaves the sweep's number in one word of each
 * page. It prints that number after each sweep.
 */
#include "runtime.h"

#define FIRST 0x800000

void guest_main(void)
{
    uintptr_t end;

    /* The CMOS counts the 64 KiB blocks above 16 MiB. */
    out8(0x70, 0x35);
    end = 0x1000000 + ((uintptr_t)in8(0x71) << 24);
    for (unsigned sweep = 1;; sweep++) {
        for (uintptr_t page = FIRST; page < end; page += 4096) {
            AT(uint32_t, page + 4) = sweep;
            AT(uint32_t, page) = page;
        }
        report("sweep", sweep);
    }
}
