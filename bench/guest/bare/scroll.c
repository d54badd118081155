/* Prints COUNT lines on the text screen as a small kernel does, and scrolls for each. */
#include "job.h"

#define COLUMNS 80
#define ROWS 25
#define GREY 0x0700

static volatile uint16_t *const screen = (volatile uint16_t *)0xb8000;

static uint16_t cell_of(uint32_t line, uint32_t column)
{
    uint32_t noise = (line * COLUMNS + column) * 2654435761u;

    noise = (noise ^ noise >> 15) * 2246822519u;
    return GREY | (column < 60 && noise >> 29 ? 'a' + (noise >> 16) % 26 : ' ');
}

static void prepare(void)
{
}

static void work(void)
{
    for (int line = 0; line < COUNT; line++) {
        for (int cell = 0; cell < COLUMNS * (ROWS - 1); cell++) {
            screen[cell] = screen[cell + COLUMNS];
        }
        for (int column = 0; column < COLUMNS; column++) {
            screen[COLUMNS * (ROWS - 1) + column] = cell_of(line, column);
        }
    }
}

static bool is_right(void)
{
    for (int cell = 0; cell < COLUMNS * ROWS; cell++) {
        int line = COUNT - ROWS + cell / COLUMNS;

        if (line >= 0 && screen[cell] != cell_of(line, cell % COLUMNS)) {
            return false;
        }
    }
    return true;
}
