/* Draws what the card shows, pixel for pixel as QEMU's own card does. The cursor does not blink. */
#pragma once

/* Both sizes are 0 while the display is off, and that in cells unless it shows text. */
typedef struct BwPicture {
    uint64_t width, height, columns, rows;
} BwPicture;

/* Appends a BwPicture, the character of each cell, and each pixel's red, green and blue. */
void bw_draw_screen(GByteArray *out);
