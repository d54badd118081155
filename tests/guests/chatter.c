/* Never ends. It numbers its lines, and by turns fills pages with noise and sleeps. */
#include "runtime.h"

#define NOISE 0x800000
#define NOISE_WORDS (1 << 20)

HANDLER on_timer(Frame *frame)
{
    (void)frame;
    out8(0x20, 0x20);
}

void guest_main(void)
{
    uint32_t noise = 1, at = 0;

    set_handler(32, on_timer);
    start_timer(6000);
    for (unsigned line = 0;; line++) {
        report("line", line);
        for (unsigned i = 0; line & 64 && i < 4096; i++) {
            noise = noise * 1664525 + 1013904223;
            AT(uint32_t, NOISE + 4 * (at++ % NOISE_WORDS)) = noise;
        }
        __asm__ volatile("hlt");
    }
}
