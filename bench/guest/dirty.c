/* A bare guest that writes to 4,096 scattered pages of 4 KiB, and sleeps until after their
 * checkpoint. */
#include "runtime.h"

#define ROUNDS 8
#define PAGES 4096
#define VIRTUAL(page) (0x40000000 + 4096 * (page))
/* An odd factor shuffles the frames from 16 to 80 MiB. */
#define PHYSICAL(page) (0x1000000 + 4096 * ((page)*4999 % 16384))
/* Of 55 ms each. */
#define TICKS_ASLEEP 12

HANDLER on_tick(Frame *frame __attribute__((unused)))
{
    out8(0x20, 0x20);
}

void guest_main(void)
{
    for (uintptr_t page = 0; page < PAGES; page++) {
        *entry_for(current_root(), VIRTUAL(page), 1) = PHYSICAL(page) | P | RW | A | D;
    }
    set_handler(32, on_tick);
    start_timer(0xffff);
    for (unsigned round = 1; round <= ROUNDS; round++) {
        for (unsigned tick = 0; tick < TICKS_ASLEEP; tick++) {
            __asm__ volatile("hlt");
        }
        for (uintptr_t page = 0; page < PAGES; page++) {
            AT(uint64_t, VIRTUAL(page)) = page << 32 | round;
        }
    }
}
