/* Works for a moment at each tick of a slow timer, for ever, and leaves its host mostly idle. */
#include "runtime.h"

volatile uint32_t sum;

HANDLER on_timer(Frame *frame)
{
    (void)frame;
    out8(0x20, 0x20);
}

void guest_main(void)
{
    start_paging();
    set_handler(32, on_timer);
    print("go");
    start_timer(0xffff);
    for (;;) {
        for (unsigned i = 0; i < 200; i++) {
            sum = sum * 31 + i;
        }
        __asm__ volatile("hlt");
    }
}
