/* The page-table roots that were in CR3 during an interval, as in the table root_sightings. */
#pragma once

#include "engine/machine/mmu/walk.h"

typedef struct BwRootSeen {
    BwRoot root;
    uint64_t exit_page;
} BwRootSeen;

/* An empty set of BwRootSeen. */
GHashTable *bw_roots_seen_new(void);

/* Notes the root in CR3, and the code that runs under it. */
void bw_roots_seen_note(GHashTable *roots_seen);
