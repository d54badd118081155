/* The page-table roots that were in CR3 during an interval, as in the table root_sightings. */
#pragma once

#include "engine/mmu/walk.h"

typedef struct BwSighting {
    BwRoot root;
    uint64_t exit_page;
} BwSighting;

/* An empty set of BwSighting. */
GHashTable *bw_sightings_new(void);

/* Notes the root in CR3, and the code that runs under it. */
void bw_sightings_note(GHashTable *sightings);
