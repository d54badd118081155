#include "engine/qemu.h"

#include <xxhash.h>

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/soft_tlb.h"
#include "engine/passes/stale/detour.h"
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

static BwSuspect suspect_of(const BwTranslation *cached, uint64_t frame, uint64_t vaddr,
                            const BwWalk *walk)
{
    BwRoot root = bw_current_root();
    BwSuspect suspect = {.cached = *cached,
                         .cpu = bw_vcpu->number,
                         .page = BW_PAGE_OF(vaddr),
                         .frame = BW_PAGE_OF(frame),
                         .root = root.table,
                         .paging = root.paging};

    for (unsigned i = 0; i <= BW_MOST_LEVELS; i++) {
        uint64_t entry = i < walk->count ? walk->entries[i].address : cached->leaf_address;

        suspect.entries[i] = bw_map_find(entry) ? entry : BW_NO_ENTRY;
        suspect.ram_pages[i] = bw_map_find(entry) ? bw_map_offset(entry) >> BW_PAGE_BITS : 0;
    }
    return suspect;
}

static void report(const BwFill *fill, const BwWalk *walk, const BwSuspect *suspect, uint64_t lost)
{
    BwPosition here = bw_position(fill->ra);
    uint64_t current = walk->count ? walk->entries[walk->count - 1].value : 0;

    watcher->used(suspect, &(BwStaleUse){here.time, here.rip, bw_env->cr[3], fill->vaddr,
                                         fill->type, lost, suspect->cached.leaf, current});
}

static void resuming(const BwFill *fill)
{
    BwRoot root = bw_current_root();
    BwWalk walk = bw_walk(root, fill->vaddr, bw_env->efer & MSR_EFER_NXE);
    BwDetour detour = bw_detour_of(fill, root.paging, &walk);
    BwSuspect suspect;

    if (!detour.loss.kind) {
        return;
    }
    bw_cut_walk_at(fill->start, root.paging, &walk);
    suspect = suspect_of(fill->start, detour.table, fill->vaddr, &walk);
    suspect.lost_bits = detour.loss.bits;
    suspect.type = fill->type;
    suspect.reached = detour.reached;
    suspect.is_harmless = detour.is_harmless;
    if (watcher->wants(&suspect)) {
        report(fill, &walk, &suspect, detour.loss.kind);
    }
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
    /* An access that has walked was reported with the upper entry that misled it. */
    if (suspect->type == fill->type && fill->certain && !fill->walked) {
        report(fill, walk, suspect, loss.kind);
    }
    return true;
}

static int filling(const BwFill *fill)
{
    BwRoot root = bw_current_root();
    BwWalk walk = bw_walk(root, fill->vaddr, bw_env->efer & MSR_EFER_NXE);
    const BwTranslation *cached = fill->translation;
    BwSuspect suspect;
    int wanted = 0;

    bw_watched_tables_add(root.paging, &walk, fill->vaddr);
    if ((fill->walked && !fill->start) ||
        bw_walk_matches(cached, root.paging, &walk, fill->vaddr, ~0ull)) {
        return 0;
    }
    if (!walk.count || walk.entries[walk.count - 1].address != cached->leaf_address) {
        bw_watched_tables_keep_leaf(root.paging, cached);
    }
    suspect =
        suspect_of(cached, bw_leaf_target(cached->leaf, bw_translation_bits(cached), fill->vaddr),
                   fill->vaddr, &walk);
    for (suspect.type = MMU_DATA_LOAD; suspect.type <= MMU_INST_FETCH; suspect.type++) {
        if (bw_usable_for(cached, fill->mmu_idx) >> suspect.type & 1) {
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
    observer.resuming = resuming;
    bw_watch_stores(&store_watcher, observer, until);
}
