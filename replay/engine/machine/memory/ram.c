#include "engine/qemu.h"

#include "engine/machine/driver.h"
#include "engine/machine/memory/code_hooks.h"
#include "engine/machine/memory/footprint.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/usage.h"
#include "engine/machine/vcpu.h"

uint8_t **bw_ram_chunks;
uint64_t bw_ram_chunk_count;
void (*bw_ram_before_first_write)(uint32_t page);

static uint64_t ram_size;
static unsigned long *is_written;
static GArray *written;

static unsigned long *bitmap_with(uint64_t page, unsigned client)
{
    return qatomic_rcu_read(&ram_list.dirty_memory[client])->blocks[page / DIRTY_MEMORY_BLOCK_SIZE];
}

/* QEMU's own test takes the lock of RCU, and searches a range. */
static bool is_dirty(uint64_t offset, unsigned client)
{
    uint64_t page = offset >> BW_PAGE_BITS;

    return test_bit(page % DIRTY_MEMORY_BLOCK_SIZE, bitmap_with(page, client));
}

/* The soft TLB sends a store to the slow path while its page is clean for migration. */
static void trap_next_write(uint32_t page)
{
    clear_bit(page % DIRTY_MEMORY_BLOCK_SIZE, bitmap_with(page, DIRTY_MEMORY_MIGRATION));
}

static void find_chunks(void)
{
    const uint64_t size = BIT_ULL(BW_RAM_CHUNK_BITS);
    RAMBlock *block;

    RCU_READ_LOCK_GUARD();
    bw_ram_chunk_count = DIV_ROUND_UP(ram_size, size);
    bw_ram_chunks = g_new0(uint8_t *, bw_ram_chunk_count);
    RAMBLOCK_FOREACH (block) {
        g_assert(block->offset % size == 0);
        for (uint64_t at = 0; at < block->used_length && block->offset + at < ram_size;
             at += size) {
            bw_ram_chunks[(block->offset + at) / size] = block->host + at;
        }
    }
}

void bw_ram_init(uint64_t size)
{
    ram_size = size;
    find_chunks();
    is_written = bitmap_new(size >> BW_PAGE_BITS);
    written = g_array_sized_new(false, false, sizeof(uint32_t), size >> BW_PAGE_BITS);
    for (uint32_t page = 0; page < size >> BW_PAGE_BITS; page++) {
        trap_next_write(page);
    }
    bw_flush_soft_tlbs();
}

uint64_t bw_ram_size(void)
{
    return ram_size;
}

void bw_on_first_write(uint64_t offset)
{
    uint32_t page = offset >> BW_PAGE_BITS;

    if (offset < ram_size && !test_and_set_bit(page, is_written)) {
        /* It has room for every page. Under KVM, this runs for each in a checkpoint's pause. */
        g_array_index(written, uint32_t, written->len++) = page;
        bw_footprint_note(page);
    }
}

void bw_ram_will_change(uint64_t offset)
{
    if (bw_ram_before_first_write && offset < ram_size &&
        !bw_ram_is_written(offset >> BW_PAGE_BITS)) {
        bw_ram_before_first_write(offset >> BW_PAGE_BITS);
    }
    bw_on_first_write(offset);
}

bool bw_on_trapped_store(uint64_t offset, unsigned size)
{
    if (offset >= ram_size) {
        return false;
    }
    if (bw_driver->before_store && !bw_ram_is_written(offset >> BW_PAGE_BITS)) {
        bw_driver->before_store(offset);
    }
    bw_ram_will_change(offset);
    /* QEMU tells the display only when it stops trapping the page. */
    if (bw_driver->live && !is_dirty(offset, DIRTY_MEMORY_VGA)) {
        cpu_physical_memory_set_dirty_flag(offset, DIRTY_MEMORY_VGA);
    }
    return bw_usage_note_write(offset, size);
}

const GArray *bw_ram_written(void)
{
    return written;
}

bool bw_ram_is_written(uint32_t page)
{
    return test_bit(page, is_written);
}

void bw_ram_forget_writes(void)
{
    bw_usage_settle();
    for (unsigned i = 0; i < written->len; i++) {
        uint32_t page = g_array_index(written, uint32_t, i);

        clear_bit(page, is_written);
        trap_next_write(page);
    }
    g_array_set_size(written, 0);
    bw_flush_soft_tlbs();
}

bool bw_ram_has_code(uint64_t offset)
{
    return !is_dirty(offset, DIRTY_MEMORY_CODE);
}

bool bw_trap_for_code(uint64_t offset)
{
    uint64_t page = offset >> BW_PAGE_BITS;

    if (is_dirty(offset, DIRTY_MEMORY_MIGRATION)) {
        return false;
    }
    clear_bit(page % DIRTY_MEMORY_BLOCK_SIZE, bitmap_with(page, DIRTY_MEMORY_CODE));
    return true;
}

void bw_ram_changed(uint64_t offset, uint64_t size)
{
    uint64_t end = offset + size;

    for (uint64_t page = BW_PAGE_OF(offset); page < end; page += BW_PAGE_SIZE) {
        bw_on_first_write(page);
        bw_usage_note_write(MAX(offset, page), end - MAX(offset, page));
        if (bw_ram_has_code(page)) {
            tb_invalidate_phys_range(MAX(offset, page), MIN(end, page + BW_PAGE_SIZE) - 1);
        }
    }
}
