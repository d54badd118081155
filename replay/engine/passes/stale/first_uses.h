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

/*
 * A scope is what one flush can empty: one kind of entry with one PCID, on one CPU. With these bits
 * set, it is that kind with every PCID.
 */
#define BW_ANY_PCID_IN_SCOPE 0xffff

/* When a translation's `page` first left a scope by itself, or with 0 when all of them did. */
typedef struct BwFlush {
    uint64_t scope, page, time;
} BwFlush;

typedef struct BwFirstUse {
    BwSuspect suspect;
    uint64_t time, novelty, scope;
    /* When the translation left the TLB, or BW_NEVER if it outlasts the interval. */
    uint64_t flushed;
} BwFirstUse;

/*
 * Appends to `out` the number of BwFlush rows, those rows, and the BwFirstUse rows by time. At most
 * `most_again` of those are BW_STALE_AGAIN.
 */
void bw_stale_first_uses(uint32_t interval, uint64_t most_again, GByteArray *out);
