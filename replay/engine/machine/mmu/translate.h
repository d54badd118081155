/* What the MMU makes of a walk and of a cached translation, for those who watch it work. */
#pragma once

#include "engine/machine/mmu/tlb.h"
#include "engine/machine/mmu/walk.h"

/* An access that missed QEMU's soft TLB, and is about to go through `translation`. */
typedef struct BwFill {
    uint64_t vaddr;
    MMUAccessType type;
    int mmu_idx;
    uintptr_t ra;
    const BwTranslation *translation;
    /* Whether it comes from a walk just now, and not from the TLB model. */
    bool walked;
    /* False if QEMU only looks ahead, and the guest may never make the access. */
    bool certain;
} BwFill;

/* What the TLB would hold after a walk that found a page. */
BwTranslation bw_translation_from(BwPaging paging, const BwWalk *walk, uint64_t vaddr);

/* The accesses that may go through with no walk, as PAGE_READ, PAGE_WRITE and PAGE_EXEC. */
int bw_usable_for(const BwTranslation *translation, int mmu_idx);
