#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/passes/live_tables.h"
#include "engine/play/file/failure.h"

static GHashTable *frames;
static GPtrArray *released;
static unsigned births;
static const BwTableObserver *observer;

static void free_siblings(gpointer frame G_GNUC_UNUSED, gpointer first, gpointer data G_GNUC_UNUSED)
{
    for (BwTable *table = first, *next; table; table = next) {
        next = table->sibling;
        g_free(table);
    }
}

void bw_tables_reset(void)
{
    if (!frames) {
        frames = g_hash_table_new(NULL, NULL);
        released = g_ptr_array_new();
    }
    g_hash_table_foreach(frames, free_siblings, NULL);
    g_hash_table_remove_all(frames);
    g_ptr_array_set_size(released, 0);
    observer = NULL;
    births = 0;
}

void bw_tables_observe(const BwTableObserver *with)
{
    observer = with;
}

static gpointer key_of(uint64_t address)
{
    return GSIZE_TO_POINTER(address >> BW_PAGE_BITS);
}

const BwTable *bw_tables_in(uint64_t frame)
{
    return g_hash_table_lookup(frames, key_of(frame));
}

bool bw_table_covers(const BwTable *table, uint64_t address)
{
    return address - table->address < bw_table_size(table->paging, table->level);
}

static unsigned child_count(BwPaging paging, unsigned level)
{
    return level > 1 ? bw_entry_count(paging, level) : 0;
}

static uint64_t entry_address(const BwTable *table, unsigned slot)
{
    return table->address + slot * bw_entry_size(table->paging);
}

static void set_child(BwTable *table, unsigned slot, BwTable *child)
{
    bw_tables_release(table->children[slot]);
    if (table->children[slot] != child && observer) {
        observer->linked(table, entry_address(table, slot), child);
    }
    table->children[slot] = child;
}

static BwTable *hold(uint64_t address, BwPaging paging, unsigned level);

static void reread_slot(BwTable *table, unsigned slot)
{
    uint64_t value = bw_read_entry(table->paging, entry_address(table, slot));
    uint64_t child;
    bool links = bw_points_to_table(table->paging, table->level, value, &child);

    set_child(table, slot, links ? hold(child, table->paging, table->level - 1) : NULL);
}

static BwTable *hold(uint64_t address, BwPaging paging, unsigned level)
{
    BwTable *first = g_hash_table_lookup(frames, key_of(address)), *table;

    for (table = first; table; table = table->sibling) {
        if (table->address == address && table->paging == paging && table->level == level) {
            table->references++;
            return table;
        }
    }
    if (!bw_map_find(address)) {
        return NULL;
    }
    table = g_malloc0(sizeof(*table) + child_count(paging, level) * sizeof(BwTable *));
    *table = (BwTable){address, paging, level, 1, births++, first};
    g_hash_table_insert(frames, key_of(address), table);
    if (observer) {
        observer->born(table);
    }
    for (unsigned slot = 0; slot < child_count(paging, level); slot++) {
        reread_slot(table, slot);
    }
    return table;
}

BwTable *bw_tables_hold(BwRoot root)
{
    return hold(root.table, root.paging, bw_top_level(root.paging));
}

void bw_tables_release(BwTable *table)
{
    if (table) {
        g_ptr_array_add(released, table);
    }
}

void bw_tables_reread(uint64_t word)
{
    /* Tables that are born meanwhile go in front, and are read whole anyway. */
    for (BwTable *table = g_hash_table_lookup(frames, key_of(word)); table;
         table = table->sibling) {
        unsigned size = bw_entry_size(table->paging);

        for (unsigned at = 0; table->level > 1 && bw_table_covers(table, word) && at < 8;
             at += size) {
            reread_slot(table, (word + at - table->address) / size);
        }
    }
}

void bw_tables_reread_all(void)
{
    GList *known = g_hash_table_get_values(frames);
    BW_DEFER(g_list_free, known);

    for (GList *link = known; link; link = link->next) {
        for (BwTable *table = link->data; table; table = table->sibling) {
            for (unsigned slot = 0; slot < child_count(table->paging, table->level); slot++) {
                reread_slot(table, slot);
            }
        }
    }
}

static void remove_table(BwTable *table)
{
    BwTable *first = g_hash_table_lookup(frames, key_of(table->address)), **link = &first;

    for (unsigned slot = 0; slot < child_count(table->paging, table->level); slot++) {
        set_child(table, slot, NULL);
    }
    while (*link != table) {
        link = &(*link)->sibling;
    }
    *link = table->sibling;
    if (first) {
        g_hash_table_insert(frames, key_of(table->address), first);
    } else {
        g_hash_table_remove(frames, key_of(table->address));
        if (observer && observer->freed) {
            observer->freed(BW_PAGE_OF(table->address));
        }
    }
    g_free(table);
}

void bw_tables_settle(void)
{
    while (released->len) {
        BwTable *table = g_ptr_array_steal_index_fast(released, released->len - 1);

        if (!--table->references) {
            remove_table(table);
        }
    }
}
