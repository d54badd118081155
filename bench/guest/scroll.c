/* Prints lines on the text screen as a small kernel does, scrolling for each, and then ends. */
#include <stdint.h>

#define COLUMNS 80
#define ROWS 25
#define GREY 0x0700

static volatile uint16_t *const screen = (volatile uint16_t *)0xb8000;

void kernel_main(void)
{
    uint32_t seed = 1;

    for (int line = 0; line < LINES; line++) {
        for (int cell = 0; cell < COLUMNS * (ROWS - 1); cell++) {
            screen[cell] = screen[cell + COLUMNS];
        }
        for (int column = 0; column < COLUMNS; column++) {
            seed = seed * 1664525 + 1013904223;
            screen[COLUMNS * (ROWS - 1) + column] =
                GREY | (column < 60 && seed >> 29 ? 'a' + (seed >> 16) % 26 : ' ');
        }
    }
    __asm__ volatile("outb %b0, $0xf4" : : "a"(0));
}
