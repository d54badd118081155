#include "engine/qemu.h"

#include "engine/machine/vcpu.h"
#include "engine/passes/stale/detour.h"

static unsigned level_of(const BwTranslation *upper, BwPaging paging)
{
    return bw_leaf_level(paging, bw_translation_bits(upper));
}

static unsigned depth_of(const BwTranslation *upper, BwPaging paging)
{
    return bw_top_level(paging) - level_of(upper, paging) + 1;
}

void bw_cut_walk_at(const BwTranslation *upper, BwPaging paging, BwWalk *walk)
{
    walk->count = MIN(walk->count, depth_of(upper, paging));
}

bool bw_link_matches(const BwTranslation *upper, BwPaging paging, uint64_t value, uint64_t bits)
{
    uint64_t table;

    return bw_points_to_table(paging, level_of(upper, paging), value, &table) &&
           table == (upper->leaf & PG_ADDRESS_MASK) && !((value ^ upper->leaf) & bits);
}

bool bw_walk_passes(const BwTranslation *upper, BwPaging paging, const BwWalk *walk, uint64_t bits)
{
    BwWalk above = *walk;

    bw_cut_walk_at(upper, paging, &above);
    return above.count == depth_of(upper, paging) &&
           bw_link_matches(upper, paging, above.entries[above.count - 1].value, 0) &&
           !((bw_rights_over(paging, &above) ^ upper->rights) & bits);
}

/* Whether the access goes through. If so, `*found` is what the walk caches. */
static bool succeeds(const BwFill *fill, BwPaging paging, const BwWalk *walk, uint64_t above,
                     BwTranslation *found)
{
    if (walk->outcome != BW_MAPPED) {
        return false;
    }
    *found = bw_translation_from(paging, walk, fill->vaddr);
    found->rights &= above | ~(uint64_t)(PG_RW_MASK | PG_USER_MASK);
    found->rights |= above & PG_NX_MASK;
    found->leaf |= fill->type == MMU_DATA_STORE ? PG_DIRTY_MASK : 0;
    return bw_usable_for(found, fill->mmu_idx) >> fill->type & 1;
}

BwDetour bw_detour_of(const BwFill *fill, BwPaging paging, const BwWalk *fresh)
{
    const BwTranslation *upper = fill->start;
    BwDetour detour = {.table = upper->leaf & PG_ADDRESS_MASK};
    BwWalk rest, above = *fresh;
    BwTranslation found;

    if (!(upper->leaf & PG_PRESENT_MASK) || !fresh->count ||
        (bw_walk_passes(upper, paging, fresh, 0) &&
         succeeds(fill, paging, fresh, PG_RW_MASK | PG_USER_MASK, &found))) {
        return detour;
    }
    rest = bw_walk_from(paging, detour.table, level_of(upper, paging) - 1, fill->vaddr,
                        bw_env->efer & MSR_EFER_NXE);
    detour.reached = rest.entries[rest.count - 1].address;
    if (succeeds(fill, paging, &rest, upper->rights, &found)) {
        detour.loss = bw_loss_for(&found, paging, fresh, fill->vaddr, fill->type, fill->mmu_idx);
        detour.is_harmless = !detour.loss.kind || detour.loss.kind == BW_LOST_DIRTY;
    } else {
        detour.is_harmless = !succeeds(fill, paging, fresh, PG_RW_MASK | PG_USER_MASK, &found);
    }
    if (!bw_walk_passes(upper, paging, fresh, 0)) {
        bw_cut_walk_at(upper, paging, &above);
        detour.loss =
            (BwLoss){above.entries[above.count - 1].value & PG_PRESENT_MASK ? BW_LOST_FRAME
                                                                            : BW_LOST_PRESENCE,
                     0};
    } else if (detour.is_harmless) {
        detour.loss = (BwLoss){BW_LOST_NOTHING, 0};
    }
    return detour;
}
