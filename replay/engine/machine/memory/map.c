#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/driver.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/mmio.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/usage.h"

/* QEMU's dispatch tables hold fewer sections than a page has bytes. */
#define MOST_RANGES 1024

static MemoryRegion root, mmio;
static GBytes *staged, *in_effect;
static bool commit_due;
static const BwMapRange *ranges;
static size_t range_count;
static const BwMapRange nowhere;

const BwMapRange *bw_main_memory = &nowhere;

/* All CPUs share it. */
MemoryRegion *bw_cpu_memory(void)
{
    if (memory_region_is_mapped(&mmio)) {
        return &root;
    }
    memory_region_init(&root, NULL, "backwalk", UINT64_MAX);
    memory_region_init_io(&mmio, NULL, &bw_mmio_ops, NULL, "backwalk-mmio", UINT64_MAX);
    memory_region_add_subregion_overlap(&root, 0, &mmio, -1);
    return &root;
}

static RAMBlock *block_holding(const BwMapRange *range)
{
    RAMBlock *block;

    RAMBLOCK_FOREACH (block) {
        if (range->size <= block->used_length &&
            range->offset - block->offset <= block->used_length - range->size) {
            return block;
        }
    }
    return NULL;
}

static bool is_well_formed(GBytes *map)
{
    size_t size;
    const BwMapRange *range = g_bytes_get_data(map, &size);
    uint64_t free_from = 0;

    if (size % sizeof(BwMapRange) || size / sizeof(BwMapRange) > MOST_RANGES) {
        return false;
    }
    for (; size; size -= sizeof(BwMapRange), range++) {
        if (BW_IN_PAGE(range->address | range->size | range->offset) || !range->size ||
            range->address < free_from || range->address >> TARGET_PHYS_ADDR_SPACE_BITS ||
            range->kind > BW_BUSY_FLASH || !block_holding(range)) {
            return false;
        }
        free_from = range->address + range->size;
    }
    return true;
}

bool bw_map_stage(GBytes *map)
{
    if (!is_well_formed(map)) {
        return false;
    }
    g_bytes_ref(map);
    g_bytes_unref(staged);
    staged = map;
    commit_due = true;
    bw_request_attention();
    return true;
}

GBytes *bw_map_latest(void)
{
    return staged;
}

static void store_to_flash(void *base, hwaddr offset, uint64_t value, unsigned size)
{
    bw_mmio_ops.write(NULL, (uintptr_t)base + offset, value, size);
}

/* The block as a ROM device. In the recorder, the block's own region would bypass the driver. */
static MemoryRegion *as_flash(RAMBlock *block, uint64_t base)
{
    static MemoryRegionOps ops;
    MemoryRegion *flash = g_new0(MemoryRegion, 1);

    ops = bw_mmio_ops;
    ops.write = store_to_flash;
    memory_region_init_io(flash, NULL, &ops, (void *)(uintptr_t)base, NULL, block->used_length);
    flash->rom_device = true;
    flash->ram_block = block;
    return flash;
}

/* A machine has few different maps, and a replay goes back and forth between them. */
static MemoryRegion *region_for_ranges(GBytes *map)
{
    static GHashTable *regions;
    MemoryRegion *region;

    if (!regions) {
        regions = g_hash_table_new(g_bytes_hash, g_bytes_equal);
    }
    region = g_hash_table_lookup(regions, map);
    if (region) {
        return region;
    }
    region = g_new0(MemoryRegion, range_count + 1);
    memory_region_init(region, NULL, NULL, UINT64_MAX);
    for (size_t i = 0; i < range_count; i++) {
        RAMBlock *block = block_holding(&ranges[i]);
        uint64_t in_block = ranges[i].offset - block->offset;
        MemoryRegion *alias = &region[i + 1], *memory = block->mr;

        if (ranges[i].kind == BW_BUSY_FLASH) {
            continue;
        }
        if (ranges[i].kind == BW_FLASH) {
            memory = as_flash(block, ranges[i].address - in_block);
        }
        memory_region_init_alias(alias, NULL, NULL, memory, in_block, ranges[i].size);
        memory_region_set_readonly(alias, ranges[i].kind == BW_ROM);
        memory_region_add_subregion(region, ranges[i].address, alias);
    }
    g_hash_table_insert(regions, g_bytes_ref(map), region);
    return region;
}

static void show_staged_map(void)
{
    static MemoryRegion *shown;
    size_t size;

    BQL_LOCK_GUARD();
    g_bytes_unref(in_effect);
    in_effect = g_bytes_ref(staged);
    ranges = g_bytes_get_data(in_effect, &size);
    range_count = size / sizeof(BwMapRange);
    bw_main_memory = &nowhere;
    for (size_t i = 0; i < range_count; i++) {
        if (ranges[i].kind == BW_RAM && ranges[i].size > bw_main_memory->size) {
            bw_main_memory = &ranges[i];
        }
    }
    memory_region_transaction_begin();
    if (shown) {
        memory_region_del_subregion(&root, shown);
    }
    shown = region_for_ranges(in_effect);
    memory_region_add_subregion(&root, 0, shown);
    memory_region_transaction_commit();
}

void bw_map_commit(void)
{
    if (commit_due) {
        commit_due = false;
        if (!in_effect || !g_bytes_equal(in_effect, staged)) {
            show_staged_map();
            bw_usage_note_new_map();
        }
        bw_flush_soft_tlbs();
    }
}

const BwMapRange *bw_map_ranges(size_t *count)
{
    *count = range_count;
    return ranges;
}

static const BwMapRange *range_at(uint64_t paddr)
{
    for (size_t i = range_count; i--;) {
        if (paddr >= ranges[i].address) {
            return paddr - ranges[i].address < ranges[i].size ? &ranges[i] : NULL;
        }
    }
    return NULL;
}

const BwMapRange *bw_map_search(uint64_t paddr)
{
    const BwMapRange *range = range_at(paddr);

    return range && range->kind != BW_BUSY_FLASH ? range : NULL;
}

bool bw_map_is_flash(uint64_t paddr)
{
    const BwMapRange *range = range_at(paddr);

    return range && range->kind >= BW_FLASH;
}

bool bw_map_is_fixed(uint64_t paddr, uint64_t *offset)
{
    const BwMapRange *range = bw_map_find(paddr);

    /* A PC moves only what lies between 640 KiB and 1 MiB, and its devices' memory. */
    if (!range || (range->offset != range->address && range->address != 4 * GiB) ||
        (paddr >= 640 * KiB && paddr < MiB)) {
        return false;
    }
    *offset = bw_map_offset(paddr);
    return true;
}

bool bw_map_fixed_address(uint64_t offset, uint64_t *paddr)
{
    const BwMapRange *high = bw_map_find(4 * GiB);
    uint64_t found;

    *paddr = high && offset - high->offset < high->size ? high->address + (offset - high->offset)
                                                        : offset;
    return bw_map_is_fixed(*paddr, &found) && found == offset;
}

static inline uint8_t *host_in(const BwMapRange *range, uint64_t paddr)
{
    uint64_t offset;

    if (!range) {
        return NULL;
    }
    offset = range->offset + (paddr - range->address);
    if (bw_driver->need_page) {
        bw_driver->need_page(offset);
    }
    return bw_ram_host(offset);
}

uint8_t *bw_map_host(uint64_t paddr)
{
    return host_in(bw_map_find(paddr), paddr);
}

const uint8_t *bw_map_content(uint64_t paddr)
{
    return host_in(range_at(paddr), paddr);
}

uint8_t *bw_map_host_for_write(uint64_t paddr)
{
    uint8_t *host = bw_map_host(paddr);

    bw_ram_will_change(bw_map_offset(paddr));
    return host;
}
