/*
 * The stale-TLB finder's first pass: replays one interval, and reports each access through a
 * cached translation that the tables no longer uphold.
 *
 * Each fill of QEMU's soft TLB is compared with a walk, and a stale page is kept out of it. All
 * other accesses run at full speed.
 */
#pragma once

#include "engine/stale/loss.h"

#define BW_NO_ENTRY UINT64_MAX

/* A stale translation of one 4 KiB page, as its uses found it. */
typedef struct BwSuspect {
    /* The pages of RAM that hold `entries`. */
    uint64_t ram_pages[BW_MOST_LEVELS + 1];
    BwTranslation cached;
    uint64_t page, root, paging, lost_bits;
    /* The walk from the root down, and then the cached leaf. BW_NO_ENTRY if outside RAM. */
    uint64_t entries[BW_MOST_LEVELS + 1];
} BwSuspect;

/* An instruction that reads and writes one address has one use, the write. */
typedef struct BwStaleUse {
    uint64_t suspect, time, rip, cr3, vaddr, type, lost, cached, current;
    /* Whether it is the first of its type in this interval since the page was walked. */
    uint64_t first;
} BwStaleUse;

/*
 * Appends to `out` the number of suspects, the BwSuspect rows, and the BwStaleUse rows by time.
 * After `most` uses, it reports only those that are first.
 */
void bw_stale_uses(uint32_t interval, uint64_t most, GByteArray *out);
