/*
 * Finds each access through a cached translation that no longer matches the page tables, and each
 * walk that begins at such a cached entry of an upper level.
 *
 * Each fill of QEMU's soft TLB is compared with a walk, and a stale page is kept out of it. All
 * other accesses run at full speed.
 */
#pragma once

#include "engine/passes/stale/loss.h"
#include "engine/passes/store_watcher.h"

#define BW_NO_ENTRY UINT64_MAX
#define BW_NEVER UINT64_MAX

/* What one CPU has cached for one 4 KiB page and is stale, as its uses found it. */
typedef struct BwSuspect {
    /* The pages of RAM that hold `entries`. */
    uint64_t ram_pages[BW_MOST_LEVELS + 1];
    BwTranslation cached;
    /* For an upper entry, `frame` holds the table that it leads to. */
    uint64_t cpu, page, frame, root, paging, lost_bits;
    /* The walk from the root down, and then the cached entry. BW_NO_ENTRY if outside RAM. */
    uint64_t entries[BW_MOST_LEVELS + 1];
    /* The kind of access. */
    uint64_t type;
    /* For an upper entry: where the walk from it ends, and whether a fresh one would do as much. */
    uint64_t reached, is_harmless;
} BwSuspect;

typedef struct BwStaleUse {
    uint64_t time, rip, cr3, vaddr, type, lost, cached, current;
} BwStaleUse;

typedef struct BwUseWatcher {
    /* If false, such accesses run unseen until their tables change or the soft TLB is flushed. */
    bool (*wants)(const BwSuspect *suspect);
    /* An instruction that starts again makes its accesses again. */
    void (*used)(const BwSuspect *suspect, const BwStaleUse *use);
    /* For the TLB model's flushes, and for probes. */
    BwObserver observer;
    /* For frames of its own, beside the tables. Any of its functions may be NULL. */
    BwStoreWatcher stores;
} BwUseWatcher;

/* Replays from now up to a time. */
void bw_watch_stale_uses(const BwUseWatcher *watcher, uint64_t until);

/* A table from pointers to suspects, which it compares by value. */
GHashTable *bw_suspect_table_new(GDestroyNotify free_key);
