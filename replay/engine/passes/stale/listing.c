#include "engine/qemu.h"

#include "engine/machine/vcpu.h"
#include "engine/passes/stale/listing.h"
#include "engine/passes/stale/loss.h"
#include "engine/play/file/failure.h"

/* The walk goes no lower than the cached entry's level. */
static BwLossKind loss_of_upper(const BwCachedPage *row, BwPaging paging, const BwWalk *walk,
                                bool is_sound)
{
    uint64_t had = row->translation.rights, has, table;

    /* A register that is not present is out of date once its entry is. */
    if (!(row->translation.leaf & PG_PRESENT_MASK)) {
        return row->current & PG_PRESENT_MASK ? BW_LOST_FRAME : BW_LOST_NOTHING;
    }
    if (!is_sound) {
        return BW_LOST_PRESENCE;
    }
    if (!bw_points_to_table(paging, walk->entries[walk->count - 1].level, row->current, &table) ||
        table != row->frame) {
        return BW_LOST_FRAME;
    }
    has = bw_rights_over(paging, walk);
    return (had & ~has & (PG_RW_MASK | PG_USER_MASK)) | (has & ~had & PG_NX_MASK)
               ? BW_LOST_PERMISSION
               : BW_LOST_NOTHING;
}

static void list_one(const BwTranslation *cached, uint64_t vaddr, GByteArray *out)
{
    BwCacheKind kind = bw_translation_kind(cached);
    BwRoot root = kind == BW_GLOBAL ? bw_current_root() : bw_tlb_root(bw_translation_pcid(cached));
    BwWalk walk = bw_walk(root, vaddr, bw_env->efer & MSR_EFER_NXE);
    unsigned bits = bw_translation_bits(cached);
    BwCachedPage row = {*cached, .root = root.table, .level = bw_leaf_level(root.paging, bits),
                        .is_active = bw_flush_covers(bw_current_pcid(), BW_EVERY_KIND, cached)};

    if (kind & (BW_LOCAL | BW_GLOBAL)) {
        row.frame = bw_leaf_target(cached->leaf, bits, 0);
        row.current = walk.count ? walk.entries[walk.count - 1].value : 0;
        row.lost = bw_loss_of_page(cached, root.paging, &walk, vaddr);
    } else {
        unsigned depth = bw_top_level(root.paging) - row.level + 1;
        bool is_sound = walk.count > depth || walk.outcome == BW_MAPPED;

        walk.count = MIN(walk.count, depth);
        row.frame = cached->leaf & PG_ADDRESS_MASK;
        row.current = walk.count ? walk.entries[walk.count - 1].value : 0;
        row.lost = loss_of_upper(&row, root.paging, &walk, is_sound);
    }
    g_byte_array_append(out, (uint8_t *)&row, sizeof(row));
}

void bw_list_tlb(const uint64_t *vaddr, GByteArray *out)
{
    GArray *all = bw_tlb_list(vaddr);
    BW_DEFER(g_array_unref, all);

    for (unsigned i = 0; i < all->len; i++) {
        const BwTranslation *cached = &g_array_index(all, BwTranslation, i);

        list_one(cached, vaddr ? *vaddr : BW_PAGE_OF(cached->page), out);
    }
}
