#include "engine/qemu.h"

#include "engine/debug/triggers.h"
#include "engine/machine/memory/peek.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/mmu/walk.h"
#include "engine/machine/vcpu.h"
#include "engine/play/file/failure.h"

BwTriggers bw_triggers;

/* The records as they were set. */
static uint8_t *triggers;
static size_t triggers_size;

static int by_address(const void *one, const void *other)
{
    uint64_t a = *(const uint64_t *)one, b = *(const uint64_t *)other;

    return (a > b) - (a < b);
}

/* By the trigger's own CPU if it has one, and otherwise by the running one, or any with paging. */
static uint64_t frame_now(const BwTrigger *trigger, uint64_t vaddr)
{
    uint64_t paddr = BW_UNMAPPED, found;

    if (trigger->cpu == BW_ANY_CPU && bw_translate(vaddr, &found)) {
        return found;
    }
    BW_FOR_EACH_CPU {
        bool counts = trigger->cpu == BW_ANY_CPU ? bw_env->cr[0] & CR0_PG_MASK
                                                 : trigger->cpu == bw_vcpu->number;

        if (counts && paddr == BW_UNMAPPED && bw_translate(vaddr, &found)) {
            paddr = found;
        }
    }
    return paddr;
}

static void add_watch(const BwTrigger *trigger, const uint64_t *frames, size_t frame_count)
{
    for (uint64_t address = trigger->address, left = trigger->size; left;) {
        BwWatch watch = {
            .trigger = trigger,
            .kind = trigger->kind,
            .physical = trigger->physical,
            .address = address,
            .size = MIN(left, BW_PAGE_SIZE - BW_IN_PAGE(address)),
            .paddr = address,
        };

        if (frames) {
            watch.paddr = bw_triggers.watch_count < frame_count ? frames[bw_triggers.watch_count]
                                                                : BW_UNMAPPED;
        } else if (!watch.physical) {
            watch.paddr = frame_now(trigger, address);
        }
        bw_triggers.watches = g_renew(BwWatch, bw_triggers.watches, bw_triggers.watch_count + 1);
        bw_triggers.watches[bw_triggers.watch_count++] = watch;
        address += watch.size;
        left -= watch.size;
    }
}

const BwTrigger *bw_next_trigger(size_t *offset)
{
    const BwTrigger *trigger = (const BwTrigger *)(triggers + *offset);

    if (*offset == triggers_size) {
        return NULL;
    }
    *offset += sizeof(*trigger);
    if (*offset > triggers_size || (*offset += trigger->condition_size) > triggers_size) {
        bw_fail(BW_REFUSED, 0, "the request is too short");
    }
    return trigger;
}

void bw_triggers_set(const uint8_t *records, size_t size, const uint64_t *frames,
                     size_t frame_count)
{
    const BwTrigger *trigger;

    g_free(triggers);
    triggers = g_memdup2(records, size);
    triggers_size = size;
    bw_triggers.breakpoints =
        g_renew(uint64_t, bw_triggers.breakpoints, size / sizeof(*trigger) + 1);
    bw_triggers.breakpoint_count = bw_triggers.watch_count = 0;
    bw_triggers.awaits_mode_change = bw_triggers.watches_offsets = false;
    for (size_t offset = 0; (trigger = bw_next_trigger(&offset));) {
        if (trigger->kind == BW_STOP_BREAKPOINT) {
            bw_triggers.breakpoints[bw_triggers.breakpoint_count++] = trigger->address;
        } else if (trigger->kind == BW_STOP_MODE_CHANGE) {
            bw_triggers.awaits_mode_change = true;
        } else {
            add_watch(trigger, frames, frame_count);
        }
    }
    for (size_t i = 0; i < bw_triggers.watch_count; i++) {
        bw_triggers.watches_offsets |= bw_watch_is_by_offset(&bw_triggers.watches[i]);
    }
    qsort(bw_triggers.breakpoints, bw_triggers.breakpoint_count, sizeof(uint64_t), by_address);
}

bool bw_triggers_break_at(uint64_t pc)
{
    return bsearch(&pc, bw_triggers.breakpoints, bw_triggers.breakpoint_count, sizeof(pc),
                   by_address);
}

int bw_watch_flags(const BwWatch *watch)
{
    return (watch->kind == BW_STOP_READ ? 0 : BP_MEM_WRITE) |
           (watch->kind == BW_STOP_WRITE ? 0 : BP_MEM_READ);
}

bool bw_watch_is_by_offset(const BwWatch *watch)
{
    return watch->physical && watch->kind == BW_STOP_WRITE &&
           watch->address - BW_BY_OFFSET < bw_ram_size();
}
