#include "engine/qemu.h"

#include "qemu/cutils.h"

#include "engine/debug/inspect.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/tcg/cpus.h"
#include "engine/play/file/reader.h"
#include "engine/play/pages.h"

static BwHash hash_and_free(GBytes *bytes)
{
    BwHash hash = bw_hash(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));

    g_bytes_unref(bytes);
    return hash;
}

BwHash bw_inspect_digest(void)
{
    BwHash parts[] = {hash_and_free(bw_cpus_save_states()), hash_and_free(bw_cpus_save_tlbs()),
                      bw_pages_digest()};

    return bw_hash(parts, sizeof(parts));
}

void bw_inspect_pages(uint64_t first, uint64_t count, GByteArray *out)
{
    for (uint64_t paddr = BW_PAGE_OF(first); count--; paddr += BW_PAGE_SIZE) {
        const uint8_t *bytes = bw_map_find(paddr) ? bw_pages_peek(bw_map_offset(paddr)) : NULL;

        if (bytes && !buffer_is_zero(bytes, BW_PAGE_SIZE)) {
            g_byte_array_append(out, (const uint8_t *)&paddr, sizeof(paddr));
            g_byte_array_append(out, bytes, BW_PAGE_SIZE);
        }
    }
}

void bw_inspect_code_pages(uint32_t interval, GByteArray *out)
{
    const BwSummary *summary = bw_read_summary(interval);
    BwCodePage *last = NULL;

    for (unsigned i = 0; summary && i < summary->pages->len; i++) {
        BwUsedPage used = g_array_index(summary->pages, BwUsedPage, i);

        if (BW_IN_PAGE(used.key) == BW_RAN && used.key < bw_ram_size() + 4 * GiB) {
            BwCodePage page = {BW_PAGE_OF(used.key), used.lines, 0};

            g_byte_array_append(out, (const uint8_t *)&page, sizeof(page));
            last = (BwCodePage *)(out->data + out->len) - 1;
        } else if (last && used.key == last->address + BW_STORED) {
            last->stored = used.lines;
        }
    }
}
