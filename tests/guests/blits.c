/* Has a Cirrus card draw at random, with pixels that straddle the edges and the end of memory. */
#include "runtime.h"

#define SEQUENCER 0x3c4
#define GRAPHICS 0x3ce
#define WINDOW 0xa0000
#define VIDEO_SIZE (4 << 20)

enum { BACKWARDS = 1, FROM_CPU = 4, TRANSPARENT = 8, PATTERN = 0x40, EXPAND = 0x80 };

static uint32_t dice(uint32_t sides)
{
    static uint32_t state = 1;

    state = state * 1103515245 + 12345;
    return (state >> 8) % sides;
}

static void set(uint16_t port, uint8_t index, uint32_t value, unsigned size)
{
    for (unsigned i = 0; i < size; i++) {
        out8(port, index + i);
        out8(port + 1, value >> 8 * i);
    }
}

static int is_busy(void)
{
    out8(GRAPHICS, 0x31);
    return in8(GRAPHICS + 1) & 1;
}

static void blit(void)
{
    static const uint8_t modes[] = {
        0,       BACKWARDS,        TRANSPARENT,          BACKWARDS | TRANSPARENT, FROM_CPU,
        PATTERN, PATTERN | EXPAND, FROM_CPU | BACKWARDS, FROM_CPU | EXPAND,       EXPAND,
    };
    /* Copy, invert the source, and invert the destination. */
    static const uint8_t operations[] = {0x0d, 0xd0, 0x0b};

    set(GRAPHICS, 0x00, dice(1 << 16), 2);
    set(GRAPHICS, 0x10, dice(1 << 24), 4);
    set(GRAPHICS, 0x20, 3 + dice(20), 2);
    set(GRAPHICS, 0x22, dice(4), 2);
    set(GRAPHICS, 0x24, 64 + dice(64), 2);
    set(GRAPHICS, 0x26, 64, 2);
    set(GRAPHICS, 0x28, 4096 + dice(VIDEO_SIZE - 8192), 3);
    set(GRAPHICS, 0x2c, 4096 + dice(4096), 3);
    set(GRAPHICS, 0x30, modes[dice(sizeof(modes))] | dice(4) << 4, 1);
    set(GRAPHICS, 0x32, operations[dice(sizeof(operations))], 1);
    set(GRAPHICS, 0x31, 2, 1);
    while (is_busy()) {
        AT(uint8_t, WINDOW) = dice(256);
    }
}

void guest_main(void)
{
    set(SEQUENCER, 6, 0x12, 1);
    set(SEQUENCER, 7, 1, 1);
    for (unsigned i = 0; i < 600; i++) {
        blit();
    }
    /* Write mode 5 draws eight pixels for each byte, here from the last byte of the last bank. */
    set(GRAPHICS, 0x0b, 0x24, 1);
    set(GRAPHICS, 0x09, 0xff, 1);
    set(GRAPHICS, 0x05, 5, 1);
    set(GRAPHICS, 0x00, 0x7755, 2);
    AT(uint8_t, WINDOW + 0x3fff) = 0xf0;
    /* Its memory is plain RAM again. */
    set(GRAPHICS, 0x05, 0, 1);
    set(GRAPHICS, 0x0b, 0, 1);
    print("drawn");
    for (;;) {
        __asm__ volatile("hlt");
    }
}
