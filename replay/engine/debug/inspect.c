#include "engine/qemu.h"

#include "qemu/cutils.h"

#include "engine/debug/inspect.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/tcg/cpus.h"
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
