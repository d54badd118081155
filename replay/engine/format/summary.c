#include "engine/format/summary.h"

static int by_key(const void *one, const void *other)
{
    uint64_t a = ((const BwUsedPage *)one)->key, b = ((const BwUsedPage *)other)->key;

    return (a > b) - (a < b);
}

GBytes *bw_summary_encode(BwSummary summary)
{
    g_autoptr(GArray) pages = summary.pages;
    GByteArray *bytes = g_byte_array_new();
    const BwUsedPage *sorted = (const BwUsedPage *)pages->data;
    uint64_t last = 0;

    g_array_sort(pages, by_key);
    g_byte_array_append(bytes, (uint8_t *)summary.outside_words, sizeof(summary.outside_words));
    for (unsigned i = 0; i < pages->len;) {
        BwUsedPage entry = {sorted[i].key - last, 0};

        for (last = sorted[i].key; i < pages->len && sorted[i].key == last; i++) {
            entry.lines |= sorted[i].lines;
        }
        g_byte_array_append(bytes, (uint8_t *)&entry, sizeof(entry));
    }
    return g_byte_array_free_to_bytes(bytes);
}

bool bw_summary_decode(const GByteArray *bytes, BwSummary *summary)
{
    const size_t header = sizeof(summary->outside_words);
    GArray *pages = g_array_set_size(summary->pages, 0);
    uint64_t key = 0;

    if (bytes->len < header || bytes->len % sizeof(BwUsedPage)) {
        return false;
    }
    memcpy(summary->outside_words, bytes->data, header);
    g_array_append_vals(pages, bytes->data + header, (bytes->len - header) / sizeof(BwUsedPage));
    for (unsigned i = 0; i < pages->len; i++) {
        key = g_array_index(pages, BwUsedPage, i).key += key;
    }
    return true;
}

bool bw_summary_has(const BwSummary *summary, BwUse use, uint64_t address, uint64_t size)
{
    const GArray *pages = summary->pages;
    BwUsedPage wanted = {BW_PAGE_OF(address) | use, bw_lines_of(address, size)};
    const BwUsedPage *found =
        pages->len ? bsearch(&wanted, pages->data, pages->len, sizeof(wanted), by_key) : NULL;

    return found && found->lines & wanted.lines;
}
