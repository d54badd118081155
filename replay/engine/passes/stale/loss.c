#include "engine/qemu.h"

#include "engine/machine/vcpu.h"
#include "engine/passes/stale/loss.h"

/* These come from all levels of a walk. The rest of what matters is in the leaf. */
#define RIGHTS (PG_RW_MASK | PG_USER_MASK | PG_NX_MASK)

static uint64_t target(const BwTranslation *translation, uint64_t vaddr)
{
    return bw_leaf_target(translation->leaf, bw_translation_bits(translation), vaddr);
}

static uint64_t flags_of(const BwTranslation *translation)
{
    return (translation->rights & RIGHTS) | (translation->leaf & (PG_DIRTY_MASK | PG_PKRU_MASK));
}

/* Sets `differing` to the flags in which the two disagree, if they lead to one place. */
static BwLossKind compare(const BwTranslation *cached, BwPaging paging, const BwWalk *walk,
                          uint64_t vaddr, uint64_t *differing)
{
    BwTranslation fresh;

    *differing = 0;
    if (walk->outcome != BW_MAPPED) {
        return BW_LOST_PRESENCE;
    }
    fresh = bw_translation_from(paging, walk, vaddr);
    if (target(&fresh, vaddr) != target(cached, vaddr)) {
        return BW_LOST_FRAME;
    }
    *differing = flags_of(&fresh) ^ flags_of(cached);
    return BW_LOST_NOTHING;
}

BwLoss bw_loss_for(const BwTranslation *cached, BwPaging paging, const BwWalk *walk, uint64_t vaddr,
                   MMUAccessType type, int mmu_idx)
{
    static const uint64_t fields[] = {PG_RW_MASK, PG_USER_MASK, PG_NX_MASK, PG_PKRU_MASK,
                                      PG_DIRTY_MASK};
    uint64_t differing;
    BwLossKind kind = compare(cached, paging, walk, vaddr, &differing);

    /* The MMU's own rules say whether the access needed a field: WP, SMAP, SMEP and the keys. */
    for (size_t i = 0; differing && i < ARRAY_SIZE(fields); i++) {
        BwTranslation changed = *cached;

        changed.rights ^= differing & fields[i] & RIGHTS;
        changed.leaf ^= differing & fields[i];
        if (!(bw_usable_for(&changed, mmu_idx) >> type & 1)) {
            return (BwLoss){fields[i] == PG_DIRTY_MASK ? BW_LOST_DIRTY : BW_LOST_PERMISSION,
                            fields[i]};
        }
    }
    return (BwLoss){kind, 0};
}

bool bw_walk_matches(const BwTranslation *cached, BwPaging paging, const BwWalk *walk,
                     uint64_t vaddr, uint64_t bits)
{
    uint64_t differing;

    return !compare(cached, paging, walk, vaddr, &differing) && !(differing & bits);
}

bool bw_leaf_matches(const BwTranslation *cached, uint64_t value, uint64_t bits)
{
    return !((value ^ cached->leaf) & bits) &&
           bw_leaves_map_alike(value, cached->leaf, bw_translation_bits(cached));
}

BwLossKind bw_loss_of_page(const BwTranslation *cached, BwPaging paging, const BwWalk *walk,
                           uint64_t vaddr)
{
    uint64_t differing;
    BwLossKind kind = compare(cached, paging, walk, vaddr, &differing);
    /* With SMAP or SMEP, the kernel loses a page that becomes the user's. */
    uint64_t granted = (flags_of(cached) ^ PG_NX_MASK) | PG_PKRU_MASK |
                       (bw_env->cr[4] & (CR4_SMAP_MASK | CR4_SMEP_MASK) ? PG_USER_MASK : 0);

    if (differing & granted & ~PG_DIRTY_MASK) {
        return BW_LOST_PERMISSION;
    }
    return differing & granted ? BW_LOST_DIRTY : kind;
}
