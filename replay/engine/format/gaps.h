/*
 * A log may leave out the whole pages that a device wrote, if the checkpoint that ends its interval
 * still has them. Its part BW_GAPS_PART then lists those gaps, in order.
 */
#pragma once

#include "engine/format/base.h"

#define BW_GAPS_PART (-1)

typedef struct BwGap {
    /* Where the page's 4 KiB belong in the whole log. */
    uint64_t offset;
    uint64_t page;
} BwGap;

/*
 * Makes room in a log for what it leaves out, and leaves those bytes undefined. False if the list
 * is malformed, or if the log would be longer than `limit`.
 */
bool bw_gaps_open(GByteArray *log, const GByteArray *list, size_t limit);
