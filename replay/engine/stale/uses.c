#include "engine/qemu.h"

#include "engine/cpu/steps.h"
#include "engine/memory/map.h"
#include "engine/mmu/soft_tlb.h"
#include "engine/play/player.h"
#include "engine/play/reader.h"
#include "engine/play/script.h"
#include "engine/stale/backing.h"
#include "engine/stale/uses.h"

static GArray *suspects, *uses;
/* For the bytes of each suspect, its place in `suspects`. */
static GHashTable *numbers;
/* For each cached page, the types of stale access to it since it was walked. */
static GHashTable *used_types;
static uint64_t most_uses;
/* Stale code that the soft TLB holds for this one step. */
static GArray *fetched_pages;

static GBytes *suspect_of(const BwFill *fill, BwRoot root, const BwWalk *walk, BwLoss loss)
{
    BwSuspect suspect = {.cached = *fill->translation,
                         .page = BW_PAGE_OF(fill->vaddr),
                         .root = root.table,
                         .paging = root.paging,
                         .lost_bits = loss.bits};

    for (unsigned i = 0; i <= BW_MOST_LEVELS; i++) {
        uint64_t entry = i < walk->count ? walk->entries[i].address : suspect.cached.leaf_address;

        suspect.entries[i] = bw_map_find(entry) ? entry : BW_NO_ENTRY;
        suspect.ram_pages[i] = bw_map_find(entry) ? bw_map_offset(entry) >> BW_PAGE_BITS : 0;
    }
    return g_bytes_new(&suspect, sizeof(suspect));
}

static uint64_t number_of(GBytes *suspect)
{
    if (!g_hash_table_contains(numbers, suspect)) {
        g_hash_table_insert(numbers, g_bytes_ref(suspect), GSIZE_TO_POINTER(suspects->len));
        g_array_append_vals(suspects, g_bytes_get_data(suspect, NULL), 1);
    }
    return GPOINTER_TO_SIZE(g_hash_table_lookup(numbers, suspect));
}

/* An instruction that starts again makes its accesses again. */
static void add_use(const BwStaleUse *use)
{
    for (size_t i = uses->len; i-- && g_array_index(uses, BwStaleUse, i).time == use->time;) {
        BwStaleUse *earlier = &g_array_index(uses, BwStaleUse, i);

        if (earlier->vaddr == use->vaddr &&
            (earlier->type == MMU_INST_FETCH) == (use->type == MMU_INST_FETCH)) {
            if (use->type == MMU_DATA_STORE) {
                bool first = earlier->first || use->first;

                *earlier = *use;
                earlier->first = first;
            }
            return;
        }
    }
    g_array_append_vals(uses, use, 1);
}

static unsigned types_used(const BwFill *fill)
{
    return GPOINTER_TO_UINT(
        g_hash_table_lookup(used_types, GSIZE_TO_POINTER(fill->translation->page)));
}

static void report(const BwFill *fill, BwRoot root, const BwWalk *walk, BwLoss loss)
{
    g_autoptr(GBytes) suspect = suspect_of(fill, root, walk, loss);
    BwPosition here = bw_position(fill->ra);

    add_use(&(BwStaleUse){number_of(suspect), here.time, here.rip, bw_env->cr[3], fill->vaddr,
                          fill->type, loss.kind, fill->translation->leaf,
                          walk->count ? walk->entries[walk->count - 1].value : 0,
                          !(types_used(fill) >> fill->type & 1)});
    g_hash_table_insert(used_types, GSIZE_TO_POINTER(fill->translation->page),
                        GUINT_TO_POINTER(types_used(fill) | 1 << fill->type));
}

/* Returns whether this kind of access to the page is worth seeing. */
static bool examine(const BwFill *fill, BwRoot root, const BwWalk *walk, MMUAccessType type)
{
    BwLoss loss =
        bw_loss_for(fill->translation, root.paging, walk, fill->vaddr, type, fill->mmu_idx);

    if (!loss.kind || (uses->len > most_uses && types_used(fill) >> type & 1)) {
        return false;
    }
    if (type == fill->type && fill->certain) {
        report(fill, root, walk, loss);
    }
    return true;
}

static int filling(const BwFill *fill)
{
    BwRoot root = bw_current_root();
    BwWalk walk = bw_walk(root, fill->vaddr, bw_env->efer & MSR_EFER_NXE);
    int wanted = 0;

    bw_backing_add(root.paging, &walk, fill->vaddr);
    if (fill->walked) {
        g_hash_table_remove(used_types, GSIZE_TO_POINTER(fill->translation->page));
        return 0;
    }
    if (bw_walk_upholds(fill->translation, root.paging, &walk, fill->vaddr, ~0ull)) {
        return 0;
    }
    for (MMUAccessType type = MMU_DATA_LOAD; type <= MMU_INST_FETCH; type++) {
        if (bw_usable_for(fill->translation, fill->mmu_idx) >> type & 1) {
            wanted |= examine(fill, root, &walk, type) << type;
        }
    }
    if (fill->type == MMU_INST_FETCH && wanted & PAGE_EXEC) {
        uint64_t page = BW_PAGE_OF(fill->vaddr);

        g_array_append_val(fetched_pages, page);
        bw_request_attention();
    }
    return wanted;
}

static void after_step(void)
{
    for (unsigned i = 0; i < fetched_pages->len; i++) {
        bw_soft_tlb_evict(g_array_index(fetched_pages, uint64_t, i), BW_PAGE_BITS);
    }
    g_array_set_size(fetched_pages, 0);
}

static void reset(void)
{
    if (!numbers) {
        numbers =
            g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
        used_types = g_hash_table_new(NULL, NULL);
        suspects = g_array_new(false, false, sizeof(BwSuspect));
        uses = g_array_new(false, false, sizeof(BwStaleUse));
        fetched_pages = g_array_new(false, false, sizeof(uint64_t));
    }
    g_hash_table_remove_all(numbers);
    g_hash_table_remove_all(used_types);
    g_array_set_size(suspects, 0);
    g_array_set_size(uses, 0);
    bw_backing_reset();
}

void bw_stale_uses(uint32_t interval, uint64_t most, GByteArray *out)
{
    static const BwTracer tracer = {.watches = bw_backing_watches,
                                    .changed = bw_backing_changed,
                                    .is_urgent = bw_backing_is_urgent,
                                    .after_step = after_step};
    uint64_t count;

    bw_player_seek(bw_checkpoint_time(interval));
    reset();
    most_uses = most;
    bw_script_watch_fills(filling);
    bw_stores_trace(&tracer, bw_checkpoint_time(interval + 1));
    bw_script_watch_fills(NULL);
    count = suspects->len;
    g_byte_array_append(out, (uint8_t *)&count, sizeof(count));
    g_byte_array_append(out, (uint8_t *)suspects->data, count * sizeof(BwSuspect));
    g_byte_array_append(out, (uint8_t *)uses->data, uses->len * sizeof(BwStaleUse));
}
