#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/machine/memory/soft_tlb.h"
#include "engine/passes/stale/loss.h"
#include "engine/passes/stale/watched_tables.h"

/* For this CPU, a frame serves as the table of this level for the addresses from `base` on. */
typedef struct Role {
    BwVcpu *vcpu;
    uint64_t base;
    unsigned level;
    /* It holds the leaf of a stale translation, so it counts whether a root reaches it or not. */
    bool is_kept;
} Role;

/* For each watched frame, an array of Role. */
static GHashTable *tables;

void bw_watched_tables_reset(void)
{
    g_clear_pointer(&tables, g_hash_table_unref);
    tables = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
}

static GArray *roles_of(uint64_t address)
{
    return g_hash_table_lookup(tables, GSIZE_TO_POINTER(address >> BW_PAGE_BITS));
}

static void watch_table(const BwEntry *entry, BwPaging paging, uint64_t vaddr, bool is_kept)
{
    /* The base of a root's role keeps its sign, so a root has a role for each half. */
    unsigned bits = bw_span_bits(paging, entry->level + 1);
    Role role = {bw_vcpu, vaddr >> bits << bits, entry->level, is_kept};
    GArray *roles = roles_of(entry->address);

    if (!roles) {
        if (!bw_map_find(entry->address)) {
            return;
        }
        roles = g_array_new(false, false, sizeof(Role));
        g_hash_table_insert(tables, GSIZE_TO_POINTER(entry->address >> BW_PAGE_BITS), roles);
        bw_soft_tlb_evict_writers(bw_map_host(BW_PAGE_OF(entry->address)));
    }
    for (unsigned i = 0; i < roles->len; i++) {
        Role *known = &g_array_index(roles, Role, i);

        if (known->vcpu == bw_vcpu && known->base == role.base && known->level == role.level) {
            known->is_kept |= is_kept;
            return;
        }
    }
    g_array_append_val(roles, role);
}

void bw_watched_tables_add(BwPaging paging, const BwWalk *walk, uint64_t vaddr)
{
    for (unsigned i = 0; i < walk->count; i++) {
        watch_table(&walk->entries[i], paging, vaddr, false);
    }
}

void bw_watched_tables_keep_leaf(BwPaging paging, const BwTranslation *cached)
{
    BwEntry leaf = {cached->leaf_address, cached->leaf,
                    bw_leaf_level(paging, bw_translation_bits(cached))};

    watch_table(&leaf, paging, cached->page, true);
}

bool bw_watched_tables_watches(uint64_t frame)
{
    return roles_of(frame);
}

static bool root_gives_role(uint64_t frame, const Role *role)
{
    BwRoot root = bw_current_root();
    unsigned depth = bw_top_level(root.paging) - role->level;
    BwWalk walk;

    if (root.paging == BW_PAGING_OFF || !depth) {
        return root.paging != BW_PAGING_OFF && BW_PAGE_OF(root.table) == frame;
    }
    walk = bw_walk(root, role->base, true);
    return depth < walk.count && BW_PAGE_OF(walk.entries[depth].address) == frame;
}

static bool still_has_role(uint64_t frame, const Role *role)
{
    bool has_role = role->is_kept;

    BW_WITH_CPU (role->vcpu) {
        has_role = has_role || root_gives_role(frame, role);
    }
    return has_role;
}

/* A table that the root no longer reaches has nothing in the soft TLB, and may be data by now. */
bool bw_watched_tables_is_urgent(uint64_t frame)
{
    GArray *roles = roles_of(frame);

    while (roles->len && !still_has_role(frame, &g_array_index(roles, Role, 0))) {
        g_array_remove_index_fast(roles, 0);
    }
    if (roles->len) {
        return true;
    }
    g_hash_table_remove(tables, GSIZE_TO_POINTER(frame >> BW_PAGE_BITS));
    bw_soft_tlb_evict_writers(bw_map_host(frame));
    return false;
}

static void evict_mapped_by(const BwChange *word, const Role *role)
{
    BwPaging paging = bw_current_root().paging;
    BwChange entries[2];

    for (unsigned i = 0, count = bw_entries_changed(word, paging, entries); i < count; i++) {
        uint64_t slot =
            entries[i].entry / bw_entry_size(paging) % bw_entry_count(paging, role->level);
        unsigned bits = bw_span_bits(paging, role->level);

        if (entries[i].old & PG_PRESENT_MASK &&
            (entries[i].old ^ entries[i].new) != PG_ACCESSED_MASK) {
            bw_soft_tlb_evict(role->base | slot << bits, bits);
        }
    }
}

void bw_watched_tables_changed(const BwChange *word)
{
    const GArray *roles = word->writer == BW_BY_MMU ? NULL : roles_of(word->entry);

    for (unsigned i = 0; roles && i < roles->len; i++) {
        const Role *role = &g_array_index(roles, Role, i);

        BW_WITH_CPU (role->vcpu) {
            evict_mapped_by(word, role);
        }
    }
}
