#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/passes/index/aliases.h"

/* Tables that link to themselves in every slot serve billions of addresses. */
#define MOST_BASES 32
#define NONE UINT32_MAX

/* One life of a table. */
typedef struct Table {
    uint32_t last_link;
    uint8_t paging;
    bool is_root;
    /* The first addresses that it serves, once they are needed. One too many means countless. */
    GArray *bases;
} Table;

/* In these two, `offset` is the distance from the table's first address. */
typedef struct Link {
    uint32_t parent, earlier_link;
    uint64_t offset;
} Link;

typedef struct Leaves {
    uint32_t table;
    uint64_t offset, paddr, size;
} Leaves;

static GArray *tables, *links, *leaves;

#define TABLE(number) (&g_array_index(tables, Table, number))

static void clear_table(gpointer table)
{
    g_clear_pointer(&((Table *)table)->bases, g_array_unref);
}

void bw_aliases_reset(void)
{
    if (!tables) {
        tables = g_array_new(false, false, sizeof(Table));
        links = g_array_new(false, false, sizeof(Link));
        leaves = g_array_new(false, false, sizeof(Leaves));
        g_array_set_clear_func(tables, clear_table);
    }
    g_array_set_size(tables, 0);
    g_array_set_size(links, 0);
    g_array_set_size(leaves, 0);
}

static uint64_t offset_of(const BwTable *table, uint64_t entry)
{
    return (entry - table->address) / bw_entry_size(table->paging)
           << bw_span_bits(table->paging, table->level);
}

static void note_entry(const BwTable *table, uint64_t entry, uint64_t value)
{
    unsigned bits = bw_span_bits(table->paging, table->level);
    Leaves *last = leaves->len ? &g_array_index(leaves, Leaves, leaves->len - 1) : NULL;
    Leaves leaf = {table->number, offset_of(table, entry), 0, (uint64_t)1 << bits};

    if (table->level > 3 || bw_points_to_table(table->paging, table->level, value, &leaf.paddr)) {
        return;
    }
    leaf.paddr = bw_leaf_target(value, bits, 0);
    if (last && last->table == leaf.table && last->offset + last->size == leaf.offset &&
        last->paddr + last->size == leaf.paddr) {
        last->size += leaf.size;
    } else {
        g_array_append_val(leaves, leaf);
    }
}

void bw_aliases_note_word(const BwTable *table, uint64_t address, uint64_t value)
{
    if (value & PG_PRESENT_MASK) {
        note_entry(table, address, bw_entry_size(table->paging) == 8 ? value : (uint32_t)value);
    }
    if (value >> 32 & PG_PRESENT_MASK && bw_entry_size(table->paging) == 4) {
        note_entry(table, address + 4, value >> 32);
    }
}

void bw_aliases_note_table(const BwTable *table)
{
    Table added = {NONE, table->paging, table->level == bw_top_level(table->paging), NULL};
    const uint64_t *words = (const uint64_t *)bw_map_host(table->address);
    unsigned count = bw_table_size(table->paging, table->level) / 8;

    g_assert(table->number == tables->len);
    g_array_append_val(tables, added);
    for (unsigned i = 0; i < count; i++) {
        if (words[i]) {
            bw_aliases_note_word(table, table->address + 8 * i, words[i]);
        }
    }
}

void bw_aliases_note_link(const BwTable *parent, uint64_t entry, const BwTable *child)
{
    Link link = {parent->number, TABLE(child->number)->last_link, offset_of(parent, entry)};

    TABLE(child->number)->last_link = links->len;
    g_array_append_val(links, link);
}

static void add_base(GArray *bases, uint64_t base)
{
    for (unsigned i = 0; i < bases->len; i++) {
        if (g_array_index(bases, uint64_t, i) == base) {
            return;
        }
    }
    if (bases->len <= MOST_BASES) {
        g_array_append_val(bases, base);
    }
}

static const GArray *bases_of(Table *table)
{
    if (table->bases) {
        return table->bases;
    }
    table->bases = g_array_new(false, false, sizeof(uint64_t));
    if (table->is_root) {
        add_base(table->bases, 0);
    }
    for (uint32_t at = table->last_link; at != NONE && table->bases->len <= MOST_BASES;) {
        const Link *link = &g_array_index(links, Link, at);
        const GArray *above = bases_of(TABLE(link->parent));

        for (unsigned i = 0; i < above->len; i++) {
            add_base(table->bases, g_array_index(above, uint64_t, i) + link->offset);
        }
        at = link->earlier_link;
    }
    return table->bases;
}

static uint64_t canonical(BwPaging paging, uint64_t vaddr)
{
    return paging < BW_PAGING_4_LEVEL
               ? vaddr
               : (uint64_t)sextract64(vaddr, 0, paging == BW_PAGING_5_LEVEL ? 57 : 48);
}

static size_t first_from(const uint64_t *frames, size_t count, uint64_t paddr)
{
    size_t low = 0;

    while (low < count) {
        size_t middle = (low + count) / 2;

        if (frames[middle] < paddr) {
            low = middle + 1;
        } else {
            count = middle;
        }
    }
    return low;
}

void bw_aliases_find(const uint64_t *frames, size_t count,
                     void (*found)(size_t frame, uint64_t vaddr))
{
    for (unsigned n = 0; n < leaves->len; n++) {
        const Leaves *leaf = &g_array_index(leaves, Leaves, n);
        Table *table = TABLE(leaf->table);

        for (size_t at = first_from(frames, count, leaf->paddr);
             at < count && frames[at] - leaf->paddr < leaf->size; at++) {
            const GArray *bases = bases_of(table);
            uint64_t offset = leaf->offset + (frames[at] - leaf->paddr);

            if (bases->len > MOST_BASES) {
                found(at, BW_COUNTLESS);
                continue;
            }
            for (unsigned i = 0; i < bases->len; i++) {
                found(at, canonical(table->paging, g_array_index(bases, uint64_t, i) + offset));
            }
        }
    }
}
