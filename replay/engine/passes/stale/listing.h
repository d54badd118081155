/* Lists the TLB model's entries, and compares each with the tables of its PCID's root. */
#pragma once

#include "engine/machine/translation.h"

typedef struct BwCachedPage {
    BwTranslation translation;
    /* For an upper entry or a PDPTE register, this is the table that it points to. */
    uint64_t frame;
    /* The last entry of a walk down to its level now, and what any access at all could miss. */
    uint64_t current, lost;
    /* The top table that this walk began with, and the level of the cached entry. */
    uint64_t root, level;
    /* Whether it serves the PCID that is in CR3. */
    uint64_t is_active;
} BwCachedPage;

/* Appends a BwCachedPage for each entry, or only for those that cover `*vaddr`. */
void bw_list_tlb(const uint64_t *vaddr, GByteArray *out);
