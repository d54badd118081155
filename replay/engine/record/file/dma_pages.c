#include "engine/qemu.h"

#include "engine/format/gaps.h"
#include "engine/record/file/dma_pages.h"

/* A log with gaps is lost if one of those pages is damaged. Fewer are not worth that. */
#define FEWEST_GAPS 32

struct BwDmaPages {
    /* By the page's number, where the log has its last whole content. No data is at offset 0. */
    GHashTable *offsets;
    GArray *gaps;
};

BwDmaPages *bw_dma_pages_new(void)
{
    BwDmaPages *pages = g_new(BwDmaPages, 1);

    *pages = (BwDmaPages){g_hash_table_new(NULL, NULL), g_array_new(false, false, sizeof(BwGap))};
    return pages;
}

void bw_dma_pages_free(BwDmaPages *pages)
{
    g_hash_table_unref(pages->offsets);
    g_array_unref(pages->gaps);
    g_free(pages);
}

void bw_dma_pages_note(BwDmaPages *pages, const BwEvent *dma, const GByteArray *log)
{
    uint64_t end = dma->address + dma->size;

    for (uint64_t at = ROUND_UP(dma->address, BW_PAGE_SIZE); at + BW_PAGE_SIZE <= end;
         at += BW_PAGE_SIZE) {
        g_hash_table_insert(pages->offsets, GSIZE_TO_POINTER(at >> BW_PAGE_BITS),
                            GSIZE_TO_POINTER(log->len - (end - at)));
    }
}

void bw_dma_pages_compare(BwDmaPages *pages, uint32_t page, const uint8_t *bytes,
                          const GByteArray *log)
{
    BwGap gap = {GPOINTER_TO_SIZE(g_hash_table_lookup(pages->offsets, GSIZE_TO_POINTER(page))),
                 page};

    if (gap.offset && !memcmp(log->data + gap.offset, bytes, BW_PAGE_SIZE)) {
        g_array_append_val(pages->gaps, gap);
    }
}

static int by_offset(const void *one, const void *other)
{
    const BwGap *a = one, *b = other;

    return (a->offset > b->offset) - (a->offset < b->offset);
}

const GArray *bw_dma_pages_gaps(BwDmaPages *pages)
{
    if (pages->gaps->len < FEWEST_GAPS) {
        g_array_set_size(pages->gaps, 0);
    }
    g_array_sort(pages->gaps, by_offset);
    return pages->gaps;
}
