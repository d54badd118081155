/*
 * Notices a text on a text screen. The recorder and a replay both feed it the card's changes.
 *
 * A guest scrolls by copying each row over the one above. That puts an old text into a new place,
 * and on the way it shows rows that are half old and half new. Neither must count as printing.
 */
#pragma once

#include "engine/machine/memory/card.h"
#include "engine/machine/screen/text_layout.h"

/* The numbers are those of the protocol. */
typedef enum BwSightingKind {
    BW_TEXT_PRINTED,
    /* It was written out of sight. It appears if the next sighting at its cell is IN_VIEW. */
    BW_TEXT_HIDDEN,
    /* It stands in the same column of a lower row too, as it does during a scroll. */
    BW_TEXT_COPIED,
    /* The card shows another part of its memory, and the text is there. */
    BW_TEXT_IN_VIEW,
} BwSightingKind;

typedef struct BwSighting {
    uint64_t kind;
    /* The first time at which it stands there. */
    uint64_t time;
    /* Those of its first character. */
    uint64_t cell, row;
} BwSighting;

typedef struct BwTextWatch BwTextWatch;
typedef void BwOnSighting(const BwSighting *sighting, void *opaque);

/*
 * `text` has the screen's own codes. A blank inside it stands for any number of them in one row,
 * and a newline for a row's blank end. The machine must have a card.
 */
BwTextWatch *bw_text_watch_new(const uint8_t *text, size_t size, BwOnSighting *report,
                               void *opaque);
void bw_text_watch_free(BwTextWatch *watch);

void bw_text_watch_note(BwTextWatch *watch, const BwScreenChange *change);

/* The text stands there, but the guest may be in the middle of overwriting it from the left. */
bool bw_text_watch_is_unsure(const BwTextWatch *watch);
/* Reports that text, if there is one. */
void bw_text_watch_settle(BwTextWatch *watch);
