/*
 * An overlay holds the pages in which a moment differs from the checkpoint before it.
 *
 * Overlays share their parts, so to duplicate one costs nothing for each page. A copy of a page
 * takes no memory either for as long as RAM has the same bytes. It is saved only when they change.
 */
#pragma once

typedef struct BwOverlay BwOverlay;

typedef struct BwCopy {
    /* It is below -1 for a copy in memory. */
    int64_t content;
    uint32_t page, references;
    /* NULL while it lives in RAM, and for a content of the file. */
    uint8_t *saved;
} BwCopy;

void bw_overlays_init(void);

BwOverlay *bw_overlay_new(void);
BwOverlay *bw_overlay_duplicate(const BwOverlay *overlay);
void bw_overlay_free(BwOverlay *overlay);

/* NULL if it has none. */
BwCopy *bw_overlay_find(const BwOverlay *overlay, uint32_t page);
/* The one with the lowest number from `page` on, or NULL. */
const BwCopy *bw_overlay_next(const BwOverlay *overlay, uint32_t page);

/* Adds the page as RAM has it now, and returns the number of that content. */
int64_t bw_overlay_add_from_ram(BwOverlay *overlay, uint32_t page);
void bw_overlay_add_stored(BwOverlay *overlay, uint32_t page, int64_t content);

/* Of a copy in memory. They are valid until that page of RAM is loaded or written. */
const uint8_t *bw_copy_bytes(const BwCopy *copy);
/* RAM has just been loaded with its bytes. */
void bw_copy_move_into_ram(BwCopy *copy);

/*
 * Call this before a page of RAM changes. The copy that lives there is saved, unless only
 * `outdated` has it. That overlay may be NULL, and must otherwise never be asked for the page
 * again.
 */
void bw_overlays_vacate(uint32_t page, const BwOverlay *outdated);
bool bw_overlays_live_in(uint32_t page);

/* The memory that the saved copies take together. */
uint64_t bw_overlay_bytes(void);
