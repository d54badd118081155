#include "engine/qemu.h"

#include "system/hostmem.h"

#include "engine/format/disk.h"
#include "engine/format/packing.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/vcpu.h"
#include "engine/record/devices/sectors_in_ram.h"

/* Requests in flight seldom hold a tenth as many sectors. */
#define PLACES (1 << 18)

#define FLAGS_BITS 0x3f7fd5
#define FXSAVE_MASK_AT 12
#define FXSAVE_ALIGNMENT 16

typedef struct Block {
    const uint8_t *host;
    uint64_t offset, size;
} Block;

/* Only main memory, since devices write to their own without notice. */
static GArray *blocks;
/* RAM offsets, by the hash of what was there. */
static uint64_t *places;

void bw_sectors_start(void)
{
    RAMBlock *block;

    if (blocks) {
        return;
    }
    RCU_READ_LOCK_GUARD();
    blocks = g_array_new(false, false, sizeof(Block));
    places = g_new0(uint64_t, PLACES);
    RAMBLOCK_FOREACH (block) {
        if (object_dynamic_cast(block->mr->owner, TYPE_MEMORY_BACKEND) &&
            block->offset + block->used_length <= bw_ram_size()) {
            memory_region_ref(block->mr);
            g_array_append_vals(blocks, (&(Block){block->host, block->offset, block->used_length}),
                                1);
        }
    }
}

static uint64_t *place_for(const uint8_t *sector)
{
    return &places[bw_load32(bw_hash(sector, BW_SECTOR).bytes) % PLACES];
}

void bw_sectors_note(const void *host, uint64_t size)
{
    for (unsigned i = 0; size >= BW_SECTOR && blocks && i < blocks->len; i++) {
        const Block *block = &g_array_index(blocks, Block, i);
        uint64_t start = (uintptr_t)host - (uintptr_t)block->host;

        /* Counted from the end, since a request's header may share its buffer. */
        for (uint64_t at = start + size % BW_SECTOR;
             start < block->size && at + BW_SECTOR <= MIN(start + size, block->size);
             at += BW_SECTOR) {
            *place_for(block->host + at) = block->offset + at;
        }
    }
}

/*
 * Between two checkpoints, the replay of a KVM recording may differ from the hardware in saved
 * flags, and in the padding of a saved FPU state. That is known by its mask of MXCSR.
 */
static bool may_differ_in_replay(const Block *block, uint64_t start)
{
    uint64_t near = QEMU_ALIGN_DOWN(MAX(start, BW_SECTOR) - BW_SECTOR, FXSAVE_ALIGNMENT);

    for (uint64_t at = QEMU_ALIGN_DOWN(start, 4); at < start + BW_SECTOR; at += 4) {
        if ((bw_load32(block->host + at) & ~FLAGS_BITS) == 2) {
            return true;
        }
    }
    for (uint64_t at = near + FXSAVE_MASK_AT; at < MIN(start + BW_SECTOR + 32, block->size);
         at += FXSAVE_ALIGNMENT) {
        if ((bw_load32(block->host + at) & ~0x20000) == 0xffff) {
            return true;
        }
    }
    return false;
}

bool bw_sectors_is_at(const uint8_t *sector, uint64_t offset)
{
    for (unsigned i = 0; i < blocks->len; i++) {
        const Block *block = &g_array_index(blocks, Block, i);
        uint64_t start = offset - block->offset;

        if (start <= block->size - BW_SECTOR) {
            return !memcmp(block->host + start, sector, BW_SECTOR) &&
                   !(bw_on_hardware && may_differ_in_replay(block, start));
        }
    }
    return false;
}

uint64_t bw_sectors_find(const uint8_t *sector)
{
    uint64_t offset = *place_for(sector);

    return bw_sectors_is_at(sector, offset) ? offset : BW_NOT_IN_RAM;
}
