#include "engine/qemu.h"

#include "engine/machine/tlb_table.h"

#define FIRST_CAPACITY_BITS 6
/* A checkpoint scans every slot, so a larger table than this is given up when it is little used. */
#define KEPT_CAPACITY_BITS 12

static size_t capacity(const BwTlbTable *table)
{
    return table->slots ? (size_t)1 << table->capacity_bits : 0;
}

static size_t home(const BwTlbTable *table, uint64_t page)
{
    return page * 0x9e3779b97f4a7c15 >> (64 - table->capacity_bits);
}

static bool in_use(const BwTlbTable *table, const BwTlbSlot *slot)
{
    return slot->epoch == table->epoch;
}

/* The slot that holds the page, or the free one where it would go. */
static inline BwTlbSlot *slot_for(const BwTlbTable *table, uint64_t page)
{
    for (size_t i = home(table, page);; i = (i + 1) & (BIT_ULL(table->capacity_bits) - 1)) {
        if (!in_use(table, &table->slots[i]) || table->slots[i].translation.page == page) {
            return &table->slots[i];
        }
    }
}

const BwTranslation *bw_tlb_table_search(const BwTlbTable *table, uint64_t vaddr, uint64_t sizes)
{
    for (; sizes; sizes &= sizes - 1) {
        unsigned bits = ctz64(sizes);
        const BwTlbSlot *slot = slot_for(table, vaddr >> bits << bits | bits);

        if (in_use(table, slot)) {
            return &slot->translation;
        }
    }
    return NULL;
}

static void grow(BwTlbTable *table)
{
    g_autofree BwTlbSlot *old = table->slots;
    size_t old_capacity = capacity(table);

    table->capacity_bits = old ? table->capacity_bits + 1 : FIRST_CAPACITY_BITS;
    table->slots = g_new0(BwTlbSlot, (size_t)1 << table->capacity_bits);
    table->epoch = MAX(table->epoch, 1);
    for (size_t i = 0; i < old_capacity; i++) {
        if (in_use(table, &old[i])) {
            *slot_for(table, old[i].translation.page) = old[i];
        }
    }
}

void bw_tlb_table_insert(BwTlbTable *table, const BwTranslation *translation)
{
    if (++table->count * 2 > capacity(table)) {
        grow(table);
    }
    *slot_for(table, translation->page) = (BwTlbSlot){*translation, table->epoch};
    table->sizes[translation->page >> 63] |= BIT_ULL(bw_translation_bits(translation));
}

void bw_tlb_table_remove(BwTlbTable *table, uint64_t page)
{
    size_t mask = capacity(table) - 1;
    size_t hole = slot_for(table, page) - table->slots;

    /* Move back each later slot whose probe would now end at the hole. */
    for (size_t i = (hole + 1) & mask; in_use(table, &table->slots[i]); i = (i + 1) & mask) {
        if (((i - home(table, table->slots[i].translation.page)) & mask) >= ((i - hole) & mask)) {
            table->slots[hole] = table->slots[i];
            hole = i;
        }
    }
    table->slots[hole].epoch = 0;
    table->count--;
}

void bw_tlb_table_clear(BwTlbTable *table)
{
    if (table->capacity_bits > KEPT_CAPACITY_BITS && table->count < capacity(table) / 64) {
        g_clear_pointer(&table->slots, g_free);
        table->capacity_bits = 0;
    }
    table->epoch++;
    table->count = 0;
    table->sizes[0] = table->sizes[1] = 0;
}

static void list_all(const BwTlbTable *table, GArray *out)
{
    size_t next = out->len;

    g_array_set_size(out, out->len + table->count);
    for (const BwTlbSlot *slot = table->slots; next < out->len; slot++) {
        if (in_use(table, slot)) {
            g_array_index(out, BwTranslation, next++) = slot->translation;
        }
    }
}

void bw_tlb_table_list(const BwTlbTable *table, const uint64_t *vaddr, GArray *out)
{
    const BwTranslation *found;

    if (!vaddr) {
        list_all(table, out);
        return;
    }
    for (uint64_t sizes = UINT64_MAX; (found = bw_tlb_table_find(table, *vaddr, sizes));) {
        g_array_append_val(out, *found);
        sizes &= ~BIT_ULL(bw_translation_bits(found));
    }
}
