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
    /* The upper entry or PDPTE register that this walk started from, or NULL. It may be stale. */
    const BwTranslation *start;
    /* False if QEMU only looks ahead, and the guest may never make the access. */
    bool certain;
} BwFill;

/* RW, US and NX over the entries of a walk. */
uint64_t bw_rights_over(BwPaging paging, const BwWalk *walk);

/* What the TLB would hold after a walk from the root that found a page. */
BwTranslation bw_translation_from(BwPaging paging, const BwWalk *walk, uint64_t vaddr);

/* Puts it into the TLB model, in place of what covers `vaddr`. It may start the step again. */
void bw_cache_translation(uint64_t vaddr, const BwTranslation *fresh, uintptr_t ra);

/* The accesses that may go through with no walk, as PAGE_READ, PAGE_WRITE and PAGE_EXEC. */
int bw_usable_for(const BwTranslation *translation, int mmu_idx);
