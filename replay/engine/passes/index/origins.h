/* The index's second pass: finds the stores that filled a table before it became one. */
#pragma once

#include "engine/passes/index/survey.h"

/*
 * Replays one interval. For each filled entry of each birth, it finds the last change before the
 * birth and after any earlier one in the list at that address. `births` is sorted by time.
 * Appends, for each such change, the birth's time in 64 bits and a BwChange.
 */
void bw_find_origins(uint32_t interval, const BwBirth *births, size_t count, GByteArray *out);
