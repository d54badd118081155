/*
 * The stale-TLB finder's first pass: finds the first use of each suspect in an interval, and the
 * first after each further store to its tables. The uses in between have the same store to blame.
 */
#pragma once

#include "engine/passes/stale/uses.h"

/* The numbers are those of the protocol. */
typedef enum BwNovelty {
    BW_NEW_SUSPECT,
    /* It was used before, and has stayed in the TLB since. */
    BW_STALE_AGAIN,
    /* The same, but past the limit: no later use is reported until it leaves the TLB. */
    BW_STALE_TOO_OFTEN,
} BwNovelty;

/* What ended the translations that the interval began with. */
typedef struct BwFlushes {
    /* The first flush of all but the global ones, and the first flush of all. Or BW_NEVER. */
    uint64_t local_cleared, all_cleared;
    uint64_t dropped_count;
} BwFlushes;

/* A translation's `page`, and the time at which it first left the TLB by itself. */
typedef struct BwDroppedPage {
    uint64_t page, time;
} BwDroppedPage;

typedef struct BwFirstUse {
    BwSuspect suspect;
    uint64_t time, novelty;
    /* When the translation left the TLB, or BW_NEVER if it outlasts the interval. */
    uint64_t flushed;
} BwFirstUse;

/*
 * Appends to `out` a BwFlushes, the BwDroppedPage rows, and the BwFirstUse rows by time. At most
 * `most_again` of those are BW_STALE_AGAIN.
 */
void bw_stale_first_uses(uint32_t interval, uint64_t most_again, GByteArray *out);
