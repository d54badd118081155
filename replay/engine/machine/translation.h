/* One entry of the TLB model: a page's translation, an upper entry, or one of PAE's registers. */
#pragma once

/* This is also the form in the file. */
typedef struct BwTranslation {
    /* The first address that it maps, plus the logarithm of how much it maps. */
    uint64_t page;
    /* The entry as the walk left it, and where it lies. For a page, that is the leaf. */
    uint64_t leaf;
    uint64_t leaf_address;
    /* RW, US and NX over the levels down to that entry, and the tag. */
    uint64_t rights;
} BwTranslation;

/* The tag says what kind of entry it is, and whose. No two entries have the same page and tag. */
#define BW_TAG_PCID_SHIFT 16
#define BW_TAG_PCID ((uint64_t)0xfff << BW_TAG_PCID_SHIFT)
#define BW_TAG_UPPER ((uint64_t)1 << 28)
#define BW_TAG_PDPTE ((uint64_t)1 << 29)
#define BW_TAG (PG_GLOBAL_MASK | BW_TAG_PCID | BW_TAG_UPPER | BW_TAG_PDPTE)

#define BW_PCID_COUNT 4096
#define BW_EVERY_PCID (-1)

/* These are the bits of a mask. */
typedef enum BwCacheKind {
    /* A page that serves one PCID, or every PCID. */
    BW_LOCAL = 1,
    BW_GLOBAL = 2,
    /* An entry of a paging-structure cache: it points to a table, and serves one PCID. */
    BW_UPPER = 4,
    /* One of the four registers that hold the top entries in PAE mode. It need not be present. */
    BW_PDPTE = 8,
    BW_EVERY_KIND = 15,
} BwCacheKind;

/* The base-2 logarithms of the page sizes, smallest first. */
static const unsigned bw_page_sizes[] = {12, 21, 22, 30};

static inline unsigned bw_translation_bits(const BwTranslation *translation)
{
    return BW_IN_PAGE(translation->page);
}

static inline uint64_t bw_translation_tag(const BwTranslation *translation)
{
    return translation->rights & BW_TAG;
}

/* 0 for an entry that serves every PCID. */
static inline int bw_translation_pcid(const BwTranslation *translation)
{
    return (translation->rights & BW_TAG_PCID) >> BW_TAG_PCID_SHIFT;
}

static inline BwCacheKind bw_translation_kind(const BwTranslation *translation)
{
    if (translation->rights & (BW_TAG_UPPER | BW_TAG_PDPTE)) {
        return translation->rights & BW_TAG_UPPER ? BW_UPPER : BW_PDPTE;
    }
    return translation->rights & PG_GLOBAL_MASK ? BW_GLOBAL : BW_LOCAL;
}

/* Whether bw_tlb_flush with these arguments would remove the entry. */
static inline bool bw_flush_covers(int pcid, unsigned kinds, const BwTranslation *translation)
{
    unsigned kind = bw_translation_kind(translation) & kinds;

    return kind & (BW_GLOBAL | BW_PDPTE) ||
           (kind && (pcid == BW_EVERY_PCID || pcid == bw_translation_pcid(translation)));
}
