/*
 * Reports each change to a chosen set of frames, whoever makes it and through whichever mapping.
 *
 * QEMU shows a store before it happens, and not its value. So the old words are noted, and are
 * compared with memory before anything else can write there. A CPU's stores within one step
 * count as one change to a word.
 */
#pragma once

#include "engine/machine/clock.h"
#include "engine/machine/mmu/walk.h"
#include "engine/machine/observer.h"

/*
 * As a row of pte_changes. The watcher reports aligned 8-byte words, with no level. `rip`, `cr3`
 * and `cpu` are those of the CPU that is running, even if a device makes the change.
 */
typedef struct BwChange {
    uint64_t entry, time, turn, level, old, new, writer, rip, cr3, cpu;
} BwChange;

typedef struct BwStoreWatcher {
    /* When this turns true for a frame, call bw_flush_soft_tlbs. */
    bool (*watches)(uint64_t frame);
    void (*changed)(const BwChange *word);

    /* The rest may be NULL. */

    /* Whether after_step must follow at once on a store to this frame. */
    bool (*is_urgent)(uint64_t frame);
    void (*after_step)(void);
    /* The root of bw_vcpu, which may not be running, may change now. after_step follows at once. */
    void (*control_write)(void);
    /* The CPU is about to store there, whether or not that changes anything. */
    void (*storing)(uint64_t paddr, BwPosition here);
} BwStoreWatcher;

/* Replays from now up to a time. `observer` is called as if it were alone, but for control_write.
 */
void bw_watch_stores(const BwStoreWatcher *watcher, BwObserver observer, uint64_t until);

/* Goes on from where that ended, with no flush. Nothing else may have moved the machine. */
void bw_keep_watching_stores(uint64_t until);

/* The entries that a change to a word changes, in a table of this format. Returns 0 to 2. */
unsigned bw_entries_changed(const BwChange *word, BwPaging paging, BwChange entries[2]);
