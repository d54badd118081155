/*
 * An interval's summary: where it may have run code, loaded and stored, and where in a page the MMU
 * or DMA wrote. It may say too much, and never says too little. A page has 64 lines of 64 bytes.
 */
#pragma once

#include "engine/format/base.h"

/* The numbers are part of the file format. The last one is about a RAM offset. */
typedef enum BwUse { BW_RAN = 1, BW_LOADED, BW_STORED, BW_RAM_WRITTEN } BwUse;

typedef struct BwUsedPage {
    /* The page's address plus a BwUse. */
    uint64_t key;
    uint64_t lines;
} BwUsedPage;

typedef struct BwSummary {
    /* Bit n is set if the nth 8-byte word of some page was written, and not by the CPU. */
    uint64_t outside_words[BW_PAGE_SIZE / 8 / 64];
    /* Of BwUsedPage. Once decoded, they are sorted, with each key once. */
    GArray *pages;
} BwSummary;

/* The lines of these bytes, as far as they lie in the page of the first. */
static inline uint64_t bw_lines_of(uint64_t address, uint64_t size)
{
    uint64_t last = MIN(BW_IN_PAGE(address) + MAX(size, 1), BW_PAGE_SIZE) - 1;

    return UINT64_MAX << BW_IN_PAGE(address) / 64 & UINT64_MAX >> (63 - last / 64);
}

/* The form in the file, before compression. This frees the summary, and works on any thread. */
GBytes *bw_summary_encode(BwSummary summary);

/* `summary->pages` must exist. False if the bytes are malformed. */
bool bw_summary_decode(const GByteArray *bytes, BwSummary *summary);

/* The bytes lie in one page. */
bool bw_summary_has(const BwSummary *summary, BwUse use, uint64_t address, uint64_t size);
