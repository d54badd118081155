#include "engine/qemu.h"

#include <xxhash.h>

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/soft_tlb.h"
#include "engine/passes/stale/uses.h"
#include "engine/passes/stale/watched_tables.h"

static const BwUseWatcher *watcher;
/* Stale code that the soft TLB holds for this one step. */
static GArray *fetched_pages;

static guint hash_suspect(gconstpointer suspect)
{
    return XXH3_64bits(suspect, sizeof(BwSuspect));
}

static gboolean are_one_suspect(gconstpointer one, gconstpointer other)
{
    return !memcmp(one, other, sizeof(BwSuspect));
}

GHashTable *bw_suspect_table_new(GDestroyNotify free_key)
{
    return g_hash_table_new_full(hash_suspect, are_one_suspect, free_key, NULL);
}

static BwSuspect suspect_of(const BwFill *fill, BwRoot root, const BwWalk *walk)
{
    const BwTranslation *cached = fill->translation;
    uint64_t page = BW_PAGE_OF(fill->vaddr);
    BwSuspect suspect = {.cached = *cached,
                         .page = page,
                         .frame = bw_leaf_target(cached->leaf, bw_translation_bits(cached), page),
                         .root = root.table,
                         .paging = root.paging};

    for (unsigned i = 0; i <= BW_MOST_LEVELS; i++) {
        uint64_t entry = i < walk->count ? walk->entries[i].address : cached->leaf_address;

        suspect.entries[i] = bw_map_find(entry) ? entry : BW_NO_ENTRY;
        suspect.ram_pages[i] = bw_map_find(entry) ? bw_map_offset(entry) >> BW_PAGE_BITS : 0;
    }
    return suspect;
}

/* Returns whether the suspect's kind of access is worth seeing. */
static bool examine(const BwFill *fill, const BwWalk *walk, BwSuspect *suspect)
{
    BwLoss loss = bw_loss_for(fill->translation, suspect->paging, walk, fill->vaddr, suspect->type,
                              fill->mmu_idx);

    suspect->lost_bits = loss.bits;
    if (!loss.kind || !watcher->wants(suspect)) {
        return false;
    }
    if (suspect->type == fill->type && fill->certain) {
        BwPosition here = bw_position(fill->ra);
        uint64_t current = walk->count ? walk->entries[walk->count - 1].value : 0;

        watcher->used(suspect, &(BwStaleUse){here.time, here.rip, bw_env->cr[3], fill->vaddr,
                                             fill->type, loss.kind, suspect->cached.leaf, current});
    }
    return true;
}

static int filling(const BwFill *fill)
{
    BwRoot root = bw_current_root();
    BwWalk walk = bw_walk(root, fill->vaddr, bw_env->efer & MSR_EFER_NXE);
    BwSuspect suspect;
    int wanted = 0;

    bw_watched_tables_add(root.paging, &walk, fill->vaddr);
    if (fill->walked ||
        bw_walk_matches(fill->translation, root.paging, &walk, fill->vaddr, ~0ull)) {
        return 0;
    }
    if (!walk.count || walk.entries[walk.count - 1].address != fill->translation->leaf_address) {
        bw_watched_tables_keep_leaf(root.paging, fill->translation);
    }
    suspect = suspect_of(fill, root, &walk);
    for (suspect.type = MMU_DATA_LOAD; suspect.type <= MMU_INST_FETCH; suspect.type++) {
        if (bw_usable_for(fill->translation, fill->mmu_idx) >> suspect.type & 1) {
            wanted |= examine(fill, &walk, &suspect) << suspect.type;
        }
    }
    if (fill->type == MMU_INST_FETCH && wanted & PAGE_EXEC) {
        g_array_append_val(fetched_pages, suspect.page);
        bw_request_attention();
    }
    return wanted;
}

static bool watches(uint64_t frame)
{
    return bw_watched_tables_watches(frame) ||
           (watcher->stores.watches && watcher->stores.watches(frame));
}

static bool is_urgent(uint64_t frame)
{
    return bw_watched_tables_watches(frame) && bw_watched_tables_is_urgent(frame);
}

static void changed(const BwChange *word)
{
    bw_watched_tables_changed(word);
    if (watcher->stores.changed) {
        watcher->stores.changed(word);
    }
}

static void after_step(void)
{
    for (unsigned i = 0; i < fetched_pages->len; i++) {
        bw_soft_tlb_evict(g_array_index(fetched_pages, uint64_t, i), BW_PAGE_BITS);
    }
    g_array_set_size(fetched_pages, 0);
    if (watcher->stores.after_step) {
        watcher->stores.after_step();
    }
}

void bw_watch_stale_uses(const BwUseWatcher *with, uint64_t until)
{
    const BwStoreWatcher store_watcher = {.watches = watches,
                                          .changed = changed,
                                          .is_urgent = is_urgent,
                                          .storing = with->stores.storing,
                                          .after_step = after_step};
    BwObserver observer = with->observer;

    watcher = with;
    fetched_pages = fetched_pages ?: g_array_new(false, false, sizeof(uint64_t));
    bw_watched_tables_reset();
    observer.filling = filling;
    bw_watch_stores(&store_watcher, observer, until);
}
