/* The stale-TLB finder's second pass: when each suspect was cached, and what made it stale. */
#pragma once

#include "engine/passes/stale/uses.h"
#include "engine/passes/store_watcher.h"

/* The numbers are those of the protocol. */
typedef enum BwClueKind {
    /* Its page was walked, or it was not in the TLB when the interval began. */
    BW_CLUE_CACHED,
    /* The walk from the suspect's root matched it before this change, and does not after it. */
    BW_CLUE_WALK_CHANGED,
    /* The same for the entry that it came from, which that root need not reach. */
    BW_CLUE_LEAF_CHANGED,
} BwClueKind;

typedef struct BwClue {
    uint64_t suspect, kind;
    /* For BW_CLUE_CACHED, only its time is set. */
    BwChange change;
    /* As from bw_guess_return_addresses, just after the change. */
    uint64_t callers[2];
} BwClue;

/* Replays an interval up to `until`, and appends BwClue rows to `out`. */
void bw_stale_blame(uint32_t interval, uint64_t until, const BwSuspect *suspects, size_t count,
                    GByteArray *out);
