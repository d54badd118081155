/*
 * How a cached entry of an upper level differs from the page tables. A walk that begins at a stale
 * one makes a detour, through a table that the root may no longer reach. Nothing here changes the
 * machine.
 */
#pragma once

#include "engine/passes/stale/loss.h"

typedef struct BwDetour {
    /* What the cached entry has lost. If that is nothing, the rest is not set. */
    BwLoss loss;
    /* The table that it leads to, and the last entry that the walk reads. */
    uint64_t table, reached;
    /* Whether the access ends as it would by a fresh walk: at the same frame, or in a fault. */
    bool is_harmless;
} BwDetour;

/* Whether it is in a paging-structure cache, or is one of PAE's registers. */
static inline bool bw_leads_to_table(const BwTranslation *cached)
{
    return bw_translation_kind(cached) & (BW_UPPER | BW_PDPTE);
}

/* For a walk that is about to begin at fill->start. `fresh` is the walk from the root. */
BwDetour bw_detour_of(const BwFill *fill, BwPaging paging, const BwWalk *fresh);

/* Leaves out the entries below the level of `upper`. */
void bw_cut_walk_at(const BwTranslation *upper, BwPaging paging, BwWalk *walk);

/* Whether the walk still goes through the table of `upper`, and agrees with it in `bits`. */
bool bw_walk_passes(const BwTranslation *upper, BwPaging paging, const BwWalk *walk, uint64_t bits);

/* The same for a new value of the entry that `upper` came from. */
bool bw_link_matches(const BwTranslation *upper, BwPaging paging, uint64_t value, uint64_t bits);
