/*
 * Watches the tables behind QEMU's soft TLBs, so that a store to one evicts what it may have made
 * stale on any CPU. The TLB model keeps it, and the next access comes back to the MMU.
 */
#pragma once

#include "engine/machine/mmu/tlb.h"
#include "engine/passes/store_watcher.h"

void bw_watched_tables_reset(void);

/* The running CPU's soft TLB is about to hold `vaddr`, for as long as this walk does not change. */
void bw_watched_tables_add(BwPaging paging, const BwWalk *walk, uint64_t vaddr);

/* The same for the entry that a translation came from, which the walk does not reach. */
void bw_watched_tables_keep_leaf(BwPaging paging, const BwTranslation *cached);

/* For a BwStoreWatcher. */
bool bw_watched_tables_watches(uint64_t frame);
bool bw_watched_tables_is_urgent(uint64_t frame);
void bw_watched_tables_changed(const BwChange *word);
