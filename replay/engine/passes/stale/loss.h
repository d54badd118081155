/* How a cached translation differs from the page tables. Nothing here changes the machine. */
#pragma once

#include "engine/machine/mmu/translate.h"

/* The numbers are those of the protocol. */
typedef enum BwLossKind {
    BW_LOST_NOTHING,
    BW_LOST_PRESENCE,
    BW_LOST_FRAME,
    BW_LOST_PERMISSION,
    BW_LOST_DIRTY,
} BwLossKind;

typedef struct BwLoss {
    uint64_t kind;
    /* For a permission or the dirty bit: the bits of an entry that are to blame. */
    uint64_t bits;
} BwLoss;

/* What an access that `cached` allows would miss if it went by `walk`, which is that of `vaddr`. */
BwLoss bw_loss_for(const BwTranslation *cached, BwPaging paging, const BwWalk *walk, uint64_t vaddr,
                   MMUAccessType type, int mmu_idx);

/* Whether the walk still leads where `cached` does, and agrees with it in `bits`. */
bool bw_walk_matches(const BwTranslation *cached, BwPaging paging, const BwWalk *walk,
                     uint64_t vaddr, uint64_t bits);

/* The same for a new value of the leaf entry that `cached` came from. */
bool bw_leaf_matches(const BwTranslation *cached, uint64_t value, uint64_t bits);

/* What any access at all could miss. */
BwLossKind bw_loss_of_page(const BwTranslation *cached, BwPaging paging, const BwWalk *walk,
                           uint64_t vaddr);
