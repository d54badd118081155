/* The state of the graphics card, which has a page of RAM. db-schema/README.md describes it. */
#pragma once

#include "engine/format/base.h"

typedef enum BwCardFlag {
    /* Otherwise it shows a plain framebuffer, and has none of the VGA's registers. */
    BW_CARD_IS_VGA = 1,
    BW_CARD_IS_ON = 2,
    BW_CARD_BIG_ENDIAN = 4,
    BW_CARD_RED_FIRST = 8,
    BW_CARD_WIDE_DAC = 16,
    /* A read of the window leaves the latches alone. */
    BW_CARD_SKIPS_LATCHES = 32,
    /* Direct colour goes through the VGA's row counters too, as indexed colour always does. */
    BW_CARD_COUNTS_ROWS = 64,
} BwCardFlag;

typedef struct BwCard {
    /* The RAM offset of video memory. In a VGA, byte N of plane P is at 4 * N + P. */
    uint64_t memory, memory_size;
    uint32_t flags;
    uint32_t latches;
    /* A bit for each page from 0xa0000 on in which the card acts as a plain VGA. */
    uint32_t window_pages;
    uint32_t bank;
    /* `depth` is 0 in the VGA's own modes. `start` and `pitch` count bytes of video memory. */
    uint32_t width, height, depth, start, pitch, split_line, panning;
    /* The mouse pointer of a Cirrus card. It is hidden if it has no size. */
    uint32_t pointer_size, pointer_x, pointer_y, pointer_image;
    uint8_t pointer_colours[2][3];
    uint8_t sequencer[8], graphics[9], attribute[21], crtc[32];
    uint8_t dac[256][3];
} BwCard;

G_STATIC_ASSERT(sizeof(BwCard) == 920);
