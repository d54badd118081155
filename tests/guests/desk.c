/*
 * Shows a text screen, and reports each byte from the PS/2 keyboard and mouse. The key G switches
 * to a framebuffer, each further G sets one more pixel in it, and Q ends the guest.
 */
#include "runtime.h"

#define KEY_G 0x22
#define KEY_Q 0x10
#define FROM_MOUSE 0x20
#define VGA_BAR (0x80000000 | 2 << 11 | 0x10)
#define WIDTH 640
#define HEIGHT 480

HANDLER on_timer(Frame *frame)
{
    (void)frame;
    out8(0x20, 0x20);
}

static void set_vbe(uint16_t index, uint16_t value)
{
    __asm__ volatile("outw %0, %1" : : "a"(index), "Nd"((uint16_t)0x1ce));
    __asm__ volatile("outw %0, %1" : : "a"(value), "Nd"((uint16_t)0x1cf));
}

static void draw(void)
{
    static unsigned presses;

    out32(0xcf8, VGA_BAR);
    if (presses) {
        AT(uint32_t, (in32(0xcfc) & ~15) + 4 * (WIDTH * 100 + 100 + presses)) = 0xff8000;
    } else {
        set_vbe(1, WIDTH);
        set_vbe(2, HEIGHT);
        set_vbe(3, 32);
        set_vbe(4, 0x41);
    }
    report("drawn", presses++);
}

void guest_main(void)
{
    static const char greeting[] = "Hello from the desk";

    for (unsigned i = 0; i < 80 * 25; i++) {
        AT(uint16_t, 0xb8000 + 2 * i) = 0x1f00 | (i < sizeof(greeting) - 1 ? greeting[i] : ' ');
    }
    /* The mouse is told to send its movements. */
    out8(0x64, 0xa8);
    out8(0x64, 0xd4);
    out8(0x60, 0xf4);
    set_handler(32, on_timer);
    start_timer(1193182 / 100);
    print("ready\n");
    for (;;) {
        uint8_t status = in8(0x64), byte;

        if (!(status & 1)) {
            __asm__ volatile("hlt");
            continue;
        }
        byte = in8(0x60);
        report(status & FROM_MOUSE ? "mouse" : "key", byte);
        if (!(status & FROM_MOUSE) && byte == KEY_G) {
            draw();
        } else if (!(status & FROM_MOUSE) && byte == KEY_Q) {
            return;
        }
    }
}
