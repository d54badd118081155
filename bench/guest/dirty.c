/* A bare guest that writes to 4,096 scattered pages of 4 KiB, and then sleeps. */
#include "smp.h"

#define ROUNDS 6
#define PAGES 4096
#define VIRTUAL(page) (0x40000000 + 4096 * (page))
/* An odd factor shuffles the frames from 16 to 80 MiB. */
#define PHYSICAL(page) (0x1000000 + 4096 * ((page)*4999 % 16384))
/* About a second, so that in the lab the writer is mostly done before the next pause. */
#define TICKS_ASLEEP 7
#define TICK_LENGTH 300000

HANDLER on_tick(Frame *frame __attribute__((unused)))
{
    end_interrupt();
}

void guest_main(void)
{
    for (uintptr_t page = 0; page < PAGES; page++) {
        *entry_for(current_root(), VIRTUAL(page), 1) = PHYSICAL(page) | P | RW | A | D;
    }
    set_handler(32, on_tick);
    /* The firmware's timer would split the writes among checkpoints. */
    out8(0x21, 0xff);
    out8(0x43, 0x30);
    out8(0x40, 1);
    out8(0x40, 0);
    enable_apic();
    start_local_timer(32, TICK_LENGTH);
    __asm__ volatile("sti");
    for (unsigned round = 1; round <= ROUNDS; round++) {
        for (unsigned tick = 0; tick < TICKS_ASLEEP; tick++) {
            __asm__ volatile("hlt");
        }
        for (uintptr_t page = 0; page < PAGES; page++) {
            AT(uint64_t, VIRTUAL(page)) = page << 32 | round;
        }
    }
}
