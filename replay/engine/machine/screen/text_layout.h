/* Where a VGA in a text mode has its characters. A cell is the number of a byte in each plane. */
#pragma once

#include "engine/format/card.h"

/* QEMU's card shows no screen with more. */
#define BW_MOST_TEXT_CELLS 16000

typedef struct BwTextLayout {
    /* Both are 0 unless the card is in a text mode. */
    uint32_t columns, rows;
    uint32_t cell_width, cell_height;
    uint32_t start, pitch;
    /* From this row on, the screen shows the first cells of video memory. */
    uint32_t split_row;
    uint32_t is_on;
} BwTextLayout;

BwTextLayout bw_text_layout(const BwCard *card);

static inline uint32_t bw_first_cell_in(const BwTextLayout *layout, uint32_t row)
{
    return row < layout->split_row ? layout->start + row * layout->pitch
                                   : (row - layout->split_row) * layout->pitch;
}
