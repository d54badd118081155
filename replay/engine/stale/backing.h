/*
 * Watches the tables behind QEMU's soft TLB, so that a store to one evicts what it may have made
 * stale. The TLB model keeps it, and the next access comes back to the MMU.
 */
#pragma once

#include "engine/index/stores.h"
#include "engine/mmu/tlb.h"

void bw_backing_reset(void);

/* The soft TLB is about to hold `vaddr`, for as long as this walk does not change. */
void bw_backing_add(BwPaging paging, const BwWalk *walk, uint64_t vaddr);

/* The same for the entry that a translation came from, which the walk does not reach. */
void bw_backing_keep_leaf(BwPaging paging, const BwTranslation *cached);

/* For a BwTracer. */
bool bw_backing_watches(uint64_t frame);
bool bw_backing_is_urgent(uint64_t frame);
void bw_backing_changed(const BwChange *word);
