#include "engine/qemu.h"

#include "engine/format/packing.h"
#include "engine/passes/calls/rows.h"

typedef struct Known {
    BwHash hash;
    uint32_t offset;
} Known;

static GArray *rows;
static GByteArray *all_notes;
static GHashTable *known;

static guint hash_of(gconstpointer one)
{
    return ldl_he_p(one);
}

static gboolean are_alike(gconstpointer one, gconstpointer other)
{
    return !memcmp(one, other, sizeof(BwHash));
}

void bw_rows_start(void)
{
    rows = g_array_new(false, false, sizeof(BwCallRow));
    all_notes = g_byte_array_new();
    known = g_hash_table_new_full(hash_of, are_alike, g_free, NULL);
}

void bw_rows_free(void)
{
    g_clear_pointer(&rows, g_array_unref);
    g_clear_pointer(&all_notes, g_byte_array_unref);
    g_clear_pointer(&known, g_hash_table_unref);
}

void bw_rows_add(BwCallRow row, const uint8_t *notes, size_t size)
{
    Known wanted = {bw_hash(notes, size), all_notes->len};
    const Known *found = g_hash_table_lookup(known, &wanted);

    if (!found) {
        g_byte_array_append(all_notes, notes, size);
        g_hash_table_add(known, g_memdup2(&wanted, sizeof(wanted)));
    }
    row.notes = found ? found->offset : wanted.offset;
    g_array_append_val(rows, row);
}

size_t bw_rows_count(void)
{
    return rows->len;
}

static int in_order(const void *first, const void *second)
{
    const BwCallRow *one = first, *other = second;

    if (one->hook != other->hook) {
        return one->hook - other->hook;
    }
    if (one->key != other->key) {
        return one->key < other->key ? -1 : 1;
    }
    return (one->time > other->time) - (one->time < other->time);
}

void bw_append_part(GByteArray *out, const void *bytes, uint64_t size)
{
    g_byte_array_append(out, (uint8_t *)&size, sizeof(size));
    g_byte_array_append(out, bytes, size);
}

void bw_rows_append(GByteArray *out)
{
    g_array_sort(rows, in_order);
    bw_append_part(out, rows->data, rows->len * sizeof(BwCallRow));
    bw_append_part(out, all_notes->data, all_notes->len);
}
