/* Uses a result that differs between CPUs, and then sleeps until several checkpoints have passed.
 */
#include "runtime.h"

#define PAGE 0x40000000

volatile uint32_t ticks, reciprocal;

HANDLER on_timer(Frame *frame __attribute__((unused)))
{
    ticks++;
    out8(0x20, 0x20);
}

void estimate(void)
{
    __asm__ volatile("cvtsi2ss %1, %%xmm0; estimating: rcpss %%xmm0, %%xmm0; movss %%xmm0, %0"
                     : "=m"(reciprocal)
                     : "r"(7));
}

static void sleep_a_second(void)
{
    for (uint32_t until = ticks + 20; ticks < until;) {
        __asm__ volatile("hlt");
    }
}

void dirty_the_page(void)
{
    AT(uint8_t, PAGE) = 1;
}

void guest_main(void)
{
    WRITE_CR(4, READ_CR(4) | 0x200);
    set_handler(32, on_timer);
    start_timer(60000);
    estimate();
    *entry_for(current_root(), PAGE, 1) = 0x130000 | P | RW;
    sleep_a_second();
    dirty_the_page();
    report("reciprocal", reciprocal);
}
