#include "engine/qemu.h"

#include "engine/cpu/state.h"
#include "engine/memory/map.h"
#include "engine/mmu/tlb.h"
#include "engine/mmu/walk.h"
#include "engine/play/inspect.h"
#include "engine/play/pages.h"

void bw_inspect_read(uint64_t address, uint64_t size, bool physical, GByteArray *out)
{
    while (size) {
        uint64_t piece = MIN(size, BW_PAGE_SIZE - BW_IN_PAGE(address)), paddr = address;
        const uint8_t *host = physical || bw_translate(address, &paddr) ? bw_map_host(paddr) : NULL;

        if (!host) {
            return;
        }
        g_byte_array_append(out, host, piece);
        address += piece;
        size -= piece;
    }
}

static BwHash hash_and_free(GBytes *bytes)
{
    BwHash hash = bw_hash(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));

    g_bytes_unref(bytes);
    return hash;
}

BwHash bw_inspect_digest(void)
{
    BwHash parts[] = {hash_and_free(bw_state_save()), hash_and_free(bw_tlb_save()),
                      bw_pages_digest()};

    return bw_hash(parts, sizeof(parts));
}
