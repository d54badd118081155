/* The index's second pass: finds the stores that filled a table before it became one. */
#pragma once

#include "engine/passes/index/survey.h"
#include "engine/passes/store_watcher.h"

typedef struct BwOrigin {
    /* The time of the birth. */
    uint64_t born;
    BwChange change;
} BwOrigin;

/*
 * Replays one interval. For each filled entry of each birth, it finds the last change before the
 * birth and after any earlier one in the list at that address. `births` is sorted by time.
 * Appends a BwOrigin for each such change.
 */
void bw_find_origins(uint32_t interval, const BwBirth *births, size_t count, GByteArray *out);
