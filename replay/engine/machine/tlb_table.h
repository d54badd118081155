/*
 * A hash table of the TLB model's entries, by `page`, with open addressing. A slot is in use only
 * in the epoch that filled it, so emptying the table takes constant time. All zeros is an empty
 * table.
 */
#pragma once

#include "engine/machine/translation.h"

typedef struct BwTlbSlot {
    BwTranslation translation;
    uint64_t epoch;
} BwTlbSlot;

typedef struct BwTlbTable {
    BwTlbSlot *slots;
    unsigned capacity_bits;
    size_t count;
    uint64_t epoch;
    /* For each half of the address space, bit n is set if it may have an entry for 2^n bytes. */
    uint64_t sizes[2];
} BwTlbTable;

/* The rest of the next function. Most lookups are in a table that has no size that they want. */
const BwTranslation *bw_tlb_table_search(const BwTlbTable *table, uint64_t vaddr, uint64_t sizes);

/* The entry that maps the least around the address, of those whose size has a bit in `sizes`. */
static inline const BwTranslation *bw_tlb_table_find(const BwTlbTable *table, uint64_t vaddr,
                                                     uint64_t sizes)
{
    sizes &= table->sizes[vaddr >> 63];
    return sizes ? bw_tlb_table_search(table, vaddr, sizes) : NULL;
}

/* The table must have no entry for that page. */
void bw_tlb_table_insert(BwTlbTable *table, const BwTranslation *translation);
/* The table must have an entry for that page. */
void bw_tlb_table_remove(BwTlbTable *table, uint64_t page);
void bw_tlb_table_clear(BwTlbTable *table);

/* Appends all entries, or those that cover `*vaddr`, to an array of BwTranslation. */
void bw_tlb_table_list(const BwTlbTable *table, const uint64_t *vaddr, GArray *out);
