#include "engine/qemu.h"

#include "engine/debug/pruning.h"
#include "engine/debug/triggers.h"
#include "engine/format/written_bytes.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/peek.h"
#include "engine/play/file/reader.h"
#include "engine/play/file/waypoints.h"

static bool writes_are_ruled_out, code_is_ruled_out;

static bool counts_in(const BwTrigger *trigger, uint32_t interval)
{
    return trigger->from < bw_checkpoint_time(interval + 1) &&
           bw_checkpoint_time(interval) < trigger->until;
}

/* Whether a physical watchpoint has one RAM offset at all times. */
static bool has_one_offset(const BwWatch *watch, uint64_t *offset)
{
    *offset = watch->address - BW_BY_OFFSET;
    return bw_watch_is_by_offset(watch) || bw_map_is_fixed(watch->paddr, offset);
}

static void add_key(GByteArray *out, uint64_t key, const BwWatch *watch)
{
    BwIndexKey row = {key, BW_IN_PAGE(watch->address), watch->size};

    g_byte_array_append(out, (uint8_t *)&row, sizeof(row));
}

void bw_pruning_index_keys(GByteArray *out)
{
    for (size_t i = 0; i < bw_triggers.breakpoint_count; i++) {
        add_key(out, BW_KEY(BW_KEY_CODE, bw_triggers.breakpoints[i]),
                &(BwWatch){.address = bw_triggers.breakpoints[i], .size = 1});
    }
    for (const BwWatch *watch = bw_triggers.watches;
         watch < bw_triggers.watches + bw_triggers.watch_count; watch++) {
        uint64_t offset = watch->address - BW_BY_OFFSET, paddr;

        if (watch->kind == BW_STOP_READ) {
            continue;
        }
        if (bw_watch_is_by_offset(watch)) {
            bw_map_fixed_address(offset, &paddr);
            add_key(out, BW_KEY(BW_KEY_OFFSET, offset), watch);
            add_key(out, BW_KEY(BW_KEY_PHYSICAL, paddr), watch);
        } else if (watch->physical) {
            add_key(out, BW_KEY(BW_KEY_PHYSICAL, watch->address), watch);
        } else {
            /* The index knows the mappings of live roots only, and a trigger may name any. */
            bool has_root = watch->trigger->root != BW_ANY_ROOT;

            add_key(out, BW_KEY(BW_KEY_VIRTUAL, watch->address), watch);
            add_key(out, has_root ? BW_KEY_ALL_OUTSIDE : BW_KEY_UNPLACED, watch);
            if (!has_root && watch->paddr != BW_UNMAPPED) {
                add_key(out, BW_KEY(BW_KEY_OUTSIDE, watch->paddr), watch);
            }
        }
    }
}

void bw_pruning_rule_out(bool writes, bool code)
{
    writes_are_ruled_out = writes;
    code_is_ruled_out = code;
}

static bool is_ruled_out(const BwWatch *watch)
{
    return writes_are_ruled_out && watch->kind == BW_STOP_WRITE;
}

bool bw_pruning_may_hit(void)
{
    bool possible =
        (bw_triggers.breakpoint_count && !code_is_ruled_out) || bw_triggers.awaits_mode_change;

    for (size_t i = 0; i < bw_triggers.watch_count; i++) {
        possible |= !is_ruled_out(&bw_triggers.watches[i]);
    }
    return possible;
}

/* Checkpoints tell this in one lookup for any number of intervals. */
static bool frame_is_left_alone(BwWatch *watch, uint32_t interval)
{
    BwVersion *version = &watch->version;
    uint64_t offset;

    if (!watch->physical || watch->kind != BW_STOP_WRITE || !has_one_offset(watch, &offset)) {
        return false;
    }
    if (interval + 1 < version->first || interval + 1 >= version->end) {
        *version = bw_read_version(offset >> BW_PAGE_BITS, interval + 1);
    }
    return version->first != interval + 1;
}

static bool may_be_hit(const BwWatch *watch, const BwSummary *summary)
{
    uint64_t first = BW_IN_PAGE(watch->address) / 8, offset;
    uint64_t end = (BW_IN_PAGE(watch->address) + watch->size + 7) / 8;

    if (is_ruled_out(watch)) {
        return false;
    }
    if (watch->physical) {
        return watch->kind != BW_STOP_WRITE || !has_one_offset(watch, &offset) ||
               bw_summary_has(summary, BW_RAM_WRITTEN, offset, watch->size);
    }
    if (bw_watch_flags(watch) & BP_MEM_READ &&
        bw_summary_has(summary, BW_LOADED, watch->address, watch->size)) {
        return true;
    }
    return bw_watch_flags(watch) & BP_MEM_WRITE && !writes_are_ruled_out &&
           (bw_summary_has(summary, BW_STORED, watch->address, watch->size) ||
            find_next_bit(summary->outside_words, end, first) < end);
}

bool bw_pruning_may_hit_in_leg(uint64_t time)
{
    uint32_t interval = bw_checkpoint_before(time);
    bool possible = bw_triggers.breakpoint_count && !code_is_ruled_out;
    const BwSummary *summary;
    const BwTrigger *trigger;

    if (bw_triggers.awaits_mode_change) {
        return true;
    }
    for (size_t i = 0; i < bw_triggers.watch_count && !possible; i++) {
        possible = !is_ruled_out(&bw_triggers.watches[i]) &&
                   !frame_is_left_alone(&bw_triggers.watches[i], interval);
    }
    if (!possible || !(summary = bw_read_leg_summary(time))) {
        return possible;
    }
    for (size_t offset = 0; (trigger = bw_next_trigger(&offset));) {
        if (trigger->kind == BW_STOP_BREAKPOINT && !code_is_ruled_out &&
            counts_in(trigger, interval) && bw_summary_has(summary, BW_RAN, trigger->address, 1)) {
            return true;
        }
    }
    for (size_t i = 0; i < bw_triggers.watch_count; i++) {
        if (counts_in(bw_triggers.watches[i].trigger, interval) &&
            may_be_hit(&bw_triggers.watches[i], summary)) {
            return true;
        }
    }
    return false;
}
