#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/mmu/roots_seen.h"
#include "engine/passes/live_tables.h"
#include "engine/passes/timing/patches.h"
#include "engine/passes/timing/untimed_events.h"
#include "engine/play/effects.h"
#include "engine/play/snapshots.h"

#define FXSAVE_ALIGNMENT 16
#define MXCSR_MASK_AT offsetof(X86LegacyXSaveArea, mxcsr_mask)
#define END_OF_XSTATE_BV 520

static GHashTable *roots;
static bool tables_known;

/* The byte at any RAM offset, as the replay has it. */
static uint8_t byte_at(uint64_t offset)
{
    if (offset >= bw_ram_size()) {
        return 0;
    }
    bw_pages_need(offset);
    return *bw_ram_host(offset);
}

static bool is_in_saved_flags(uint64_t offset, uint8_t difference)
{
    for (unsigned index = 0; index < 3; index++) {
        /* Of the low byte's other bits, the CPU saves bit 1 as set and bits 3 and 5 as clear. */
        if (!(difference & ~(BW_UNSURE_FLAGS >> 8 * index)) &&
            (byte_at(offset - index) & 0x2a) == 2) {
            return true;
        }
    }
    return false;
}

/* The last x87 instruction, MXCSR's mask and status, the gaps, and which parts are in use. */
static bool is_padding(unsigned at)
{
    return (at >= 5 && at < 25) || (at >= 28 && at < 32) ||
           (at >= 32 && at < 160 && at % 16 >= 10) || at >= 416;
}

static bool is_in_fpu_padding(uint64_t offset)
{
    for (unsigned at = offset % FXSAVE_ALIGNMENT; at < END_OF_XSTATE_BV; at += FXSAVE_ALIGNMENT) {
        uint64_t mask = offset - at + MXCSR_MASK_AT;

        /* A saved area is known by its MXCSR mask, after an MXCSR whose upper half is clear. */
        if (is_padding(at) && byte_at(mask) == 0xff && byte_at(mask + 1) == 0xff &&
            !(byte_at(mask + 2) & ~2) && !byte_at(mask + 3) && !byte_at(mask - 1) &&
            !byte_at(mask - 2)) {
            return true;
        }
    }
    return false;
}

/* The last x87 instruction in the image of FNSTENV or FNSAVE, which the host's own saves can lose.
 */
static bool is_in_x87_pointers(uint64_t offset)
{
    for (unsigned at = 12; at < 26; at++) {
        bool reserved_bits_set = true;

        for (unsigned i = 0; i < 6; i++) {
            reserved_bits_set &= byte_at(offset - at + i / 2 * 4 + 2 + i % 2) == 0xff;
        }
        /* Bit 6 of the control word is always set, and bit 7 never. */
        if (reserved_bits_set && byte_at(offset - at) >> 6 == 1 &&
            byte_at(offset - at + 26) == 0xff) {
            return true;
        }
    }
    return false;
}

static void hold_if_live(gpointer key, gpointer value G_GNUC_UNUSED, gpointer data G_GNUC_UNUSED)
{
    const BwRootSeen *seen = key;

    if (bw_walk(seen->root, seen->exit_page, true).outcome == BW_MAPPED) {
        bw_tables_hold(seen->root);
    }
}

static bool is_page_table(uint64_t offset)
{
    size_t count;
    const BwMapRange *range = bw_map_ranges(&count);

    if (!tables_known) {
        tables_known = true;
        bw_tables_reset();
        g_hash_table_foreach(roots, hold_if_live, NULL);
    }
    for (; count--; range++) {
        if (offset - range->offset < range->size &&
            bw_tables_in(range->address + offset - range->offset)) {
            return true;
        }
    }
    return false;
}

static void patch_byte(uint64_t offset, uint8_t byte, BwPatchReason reason)
{
    static uint8_t every_byte[256];
    BwEvent patch = {
        .kind = BW_PATCH,
        .time = bw_now() - 1,
        .cpu = bw_vcpu->number,
        .rip = bw_env->eip,
        .address = offset,
        .value = reason,
        .data = &every_byte[byte],
        .size = 1,
    };

    every_byte[byte] = byte;
    g_array_append_val(bw_timed_so_far(), patch);
    bw_effect_play(&patch);
}

static void patch_page(uint64_t page, const uint8_t *recorded)
{
    if (is_page_table(page)) {
        return;
    }
    for (unsigned at = 0; at < BW_PAGE_SIZE; at++) {
        uint8_t difference = byte_at(page + at) ^ recorded[at];

        if (difference && is_in_saved_flags(page + at, difference)) {
            patch_byte(page + at, recorded[at], BW_SAVED_FLAGS);
        } else if (difference && (is_in_fpu_padding(page + at) || is_in_x87_pointers(page + at))) {
            patch_byte(page + at, recorded[at], BW_FPU_PADDING);
        }
    }
}

void bw_patch_up_to_checkpoint(uint32_t checkpoint, GHashTable *roots_seen)
{
    roots = roots_seen;
    tables_known = false;
    bw_snapshot_reach_checkpoint(checkpoint, patch_page);
}
