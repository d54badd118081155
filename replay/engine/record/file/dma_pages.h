/* Finds the pages that an interval's log can leave out: see format/gaps.h. */
#pragma once

#include "engine/format/event.h"

typedef struct BwDmaPages BwDmaPages;

BwDmaPages *bw_dma_pages_new(void);
void bw_dma_pages_free(BwDmaPages *pages);

/* The event has just been added to the log. */
void bw_dma_pages_note(BwDmaPages *pages, const BwEvent *dma, const GByteArray *log);

/* For the writer: the checkpoint has these bytes in that page. */
void bw_dma_pages_compare(BwDmaPages *pages, uint32_t page, const uint8_t *bytes,
                          const GByteArray *log);

/* Then: the BwGap of the log, in order. It belongs to `pages`. */
const GArray *bw_dma_pages_gaps(BwDmaPages *pages);
