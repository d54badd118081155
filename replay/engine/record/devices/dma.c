/*
 * Back ends fill mapped guest memory from other threads, at moments that no log can name, and some
 * devices write to what they mapped for reading. So every mapping is a copy, and the guest sees
 * only the writes that are declared when it is unmapped. Mapping and unmapping hold the BQL.
 */
#include "engine/qemu.h"

#include "engine/machine/vcpu.h"
#include "engine/record/devices/dma_hooks.h"
#include "engine/record/devices/hooks.h"
#include "engine/record/devices/sectors_in_ram.h"
#include "engine/record/file/page_copies.h"

/* Each copy that is out, and the RAM that it stands for. */
static GHashTable *homes;

void *bw_dma_lend(void *host, uint64_t size)
{
    void *copy;

    if (!bw_active || !size) {
        return host;
    }
    /* A request that fails is unmapped as if it had written everything. */
    copy = g_memdup2(host, size);
    bw_sectors_note(host, size);
    homes = homes ?: g_hash_table_new_full(NULL, NULL, g_free, NULL);
    g_hash_table_insert(homes, copy, host);
    return copy;
}

void *bw_dma_take_back(void *buffer, uint64_t written)
{
    void *host = homes ? g_hash_table_lookup(homes, buffer) : NULL;

    if (!host) {
        return buffer;
    }
    bw_dma_will_write(host, written);
    memcpy(host, buffer, written);
    g_hash_table_remove(homes, buffer);
    return host;
}

void bw_dma_will_write(const void *host, uint64_t size)
{
    bw_page_copies_save(host, size);
}

void bw_dma_wrote(void *host, uint64_t size)
{
    ram_addr_t offset;
    MemoryRegion *region = bw_active ? memory_region_from_host(host, &offset) : NULL;

    if (region) {
        bw_on_device_write(region, offset, size);
    }
}
