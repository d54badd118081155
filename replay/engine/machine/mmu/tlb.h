/*
 * The TLB model: machine state that keeps each translation until the guest invalidates it. It has
 * no limit on its size, and holds only what an access has used. QEMU's soft TLB is only a cache of
 * it, and flushing that changes nothing.
 */
#pragma once

/* This is also the form in the file. */
typedef struct BwTranslation {
    /* The page's first address, plus the logarithm of its size. */
    uint64_t page;
    /* The leaf entry as the walk left it, and where it lies. */
    uint64_t leaf;
    uint64_t leaf_address;
    /* RW, US and NX over all levels, and G if it survives a write to CR3. */
    uint64_t rights;
} BwTranslation;

/* The base-2 logarithms of the page sizes, smallest first. */
static const unsigned bw_page_sizes[] = {12, 21, 22, 30};

static inline unsigned bw_translation_bits(const BwTranslation *translation)
{
    return BW_IN_PAGE(translation->page);
}

/* The smallest translation that covers the address, valid until the model changes. */
const BwTranslation *bw_tlb_find(uint64_t vaddr);
bool bw_tlb_hides_larger(const BwTranslation *translation);

/* No translation may cover the address that was walked. */
void bw_tlb_insert(const BwTranslation *translation);
void bw_tlb_remove(const BwTranslation *translation, uintptr_t ra);
void bw_tlb_clear(bool globals_too);

/* Sorted by page, so that equal models give equal bytes. */
GBytes *bw_tlb_save(void);
bool bw_tlb_load(GBytes *saved);
