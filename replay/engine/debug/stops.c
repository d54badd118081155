#include "engine/qemu.h"

#include "engine/debug/conditions.h"
#include "engine/debug/pruning.h"
#include "engine/debug/stops.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/peek.h"
#include "engine/machine/memory/vga_window.h"
#include "engine/machine/mmu/walk.h"
#include "engine/machine/observer.h"
#include "engine/machine/tcg/blocks.h"

/* The CPU that was running before the steps that are under way, and its mode then. */
static const BwVcpu *earlier_cpu;
static bool was_in_user_mode;

static bool tracks_context, context_alone;
static BwContext tracked;

static bool armed;
static uint64_t first_breakpoint_time;
static BwHit hit;

void bw_stops_frames(GByteArray *out)
{
    for (size_t i = 0; i < bw_triggers.watch_count; i++) {
        g_byte_array_append(out, (uint8_t *)&bw_triggers.watches[i].paddr, sizeof(uint64_t));
    }
}

bool bw_stops_any(void)
{
    return bw_triggers.breakpoint_count || bw_stops_any_watchpoint() || tracks_context;
}

bool bw_stops_any_watchpoint(void)
{
    return bw_triggers.watch_count || bw_triggers.awaits_mode_change;
}

static bool is_due(const BwTrigger *trigger, uint64_t time)
{
    return trigger->from <= time && time < trigger->until &&
           (trigger->cpu == BW_ANY_CPU || trigger->cpu == bw_vcpu->number);
}

static bool counts_at(const BwTrigger *trigger, uint64_t time)
{
    return is_due(trigger, time) &&
           (trigger->root == BW_ANY_ROOT || trigger->root == bw_current_root().table);
}

bool bw_stops_breakpoint_holds(uint64_t pc)
{
    const BwTrigger *trigger;

    for (size_t offset = 0; (trigger = bw_next_trigger(&offset));) {
        if (trigger->kind == BW_STOP_BREAKPOINT && trigger->address == pc &&
            counts_at(trigger, bw_now()) &&
            (!trigger->condition_size ||
             bw_condition_holds((const BwCondition *)(trigger + 1), trigger->condition_size))) {
            return true;
        }
    }
    return false;
}

void bw_stops_track_context(const BwContext *context, bool alone)
{
    tracks_context = context;
    context_alone = alone;
    tracked = context ? *context : tracked;
}

static bool is_in_user_mode(void)
{
    return (bw_env->hflags & HF_CPL_MASK) == 3;
}

static void note_mode(void)
{
    earlier_cpu = bw_vcpu;
    was_in_user_mode = is_in_user_mode();
}

static bool mode_has_changed(void)
{
    return bw_triggers.awaits_mode_change && earlier_cpu == bw_vcpu &&
           was_in_user_mode != is_in_user_mode();
}

static void check_mode(void)
{
    const BwTrigger *trigger;
    bool changed = armed && !context_alone && mode_has_changed();

    for (size_t offset = 0; changed && !bw_stops_hit() && (trigger = bw_next_trigger(&offset));) {
        if (trigger->kind == BW_STOP_MODE_CHANGE && counts_at(trigger, bw_now() - 1)) {
            hit = (BwHit){.kind = BW_STOP_MODE_CHANGE, .time = bw_now() - 1};
        }
    }
    note_mode();
}

void bw_stops_arm(uint64_t breakpoints_from)
{
    note_mode();
    armed = true;
    first_breakpoint_time = breakpoints_from;
    hit.kind = BW_STOP_LIMIT;
}

void bw_stops_disarm(void)
{
    armed = false;
    hit.kind = BW_STOP_LIMIT;
}

const BwHit *bw_stops_hit(void)
{
    return hit.kind == BW_STOP_LIMIT ? NULL : &hit;
}

static bool is_tracked(BwContext context)
{
    return tracks_context && !memcmp(&context, &tracked, sizeof(context));
}

static bool breaks_at(uint64_t pc, uint64_t time)
{
    /* Whatever changes the mode goes back to the execution loop. after_steps has the hit. */
    if (armed && mode_has_changed()) {
        return true;
    }
    if (!armed || time < first_breakpoint_time) {
        return false;
    }
    /* An IRET always goes back to the execution loop, which asks here. */
    if (tracks_context && is_tracked(bw_context())) {
        hit = (BwHit){.kind = BW_STOP_IN_CONTEXT, .address = pc, .time = time};
    } else if (!context_alone && bw_triggers_break_at(pc)) {
        hit = (BwHit){.kind = BW_STOP_BREAKPOINT, .address = pc, .time = time};
    } else {
        return false;
    }
    return true;
}

static void after_steps(uint64_t start)
{
    /* Inside a block, where the breakpoint hit, RIP and the flags were not up to date. */
    if (hit.kind == BW_STOP_BREAKPOINT && !bw_stops_breakpoint_holds(hit.address)) {
        hit.kind = BW_STOP_LIMIT;
        first_breakpoint_time = hit.time + 1;
    }
    check_mode();
    if (!armed || !tracks_context || bw_stops_hit() || bw_now() == start) {
        return;
    }
    if (bw_vcpu->last_delivery.time == bw_now() - 1 && is_tracked(bw_vcpu->last_delivery.context)) {
        hit = (BwHit){.kind = BW_STOP_LEAVING_CONTEXT, .time = bw_vcpu->last_delivery.time};
    } else if (is_tracked(bw_context())) {
        hit = (BwHit){.kind = BW_STOP_IN_CONTEXT, .time = bw_now()};
    }
}

static bool watching(void)
{
    return armed && !context_alone;
}

/* Where the VGA's window leads can change with no flush of the soft TLB. */
static bool may_lead_to_offset(const BwWatch *watch, uint64_t paddr)
{
    return bw_map_find(paddr)
               ? BW_PAGE_OF(BW_BY_OFFSET + bw_map_offset(paddr)) == BW_PAGE_OF(watch->address)
               : bw_is_in_vga_window(paddr);
}

static int watch_flags(uint64_t vaddr, uint64_t paddr)
{
    int flags = 0;

    for (size_t i = 0; i < bw_triggers.watch_count; i++) {
        if (bw_watch_is_by_offset(&bw_triggers.watches[i])
                ? may_lead_to_offset(&bw_triggers.watches[i], paddr)
                : BW_PAGE_OF(bw_triggers.watches[i].address) ==
                      BW_PAGE_OF(bw_triggers.watches[i].physical ? paddr : vaddr)) {
            flags |= bw_watch_flags(&bw_triggers.watches[i]);
        }
    }
    return flags;
}

static void hit_watch(const BwWatch *watch, uint64_t address, uint64_t time, uintptr_t ra)
{
    bw_stop_after_step(ra);
    hit = (BwHit){.kind = watch->kind, .address = address, .time = time};
}

static void check_offsets(uint64_t offset, uint64_t size, uint64_t time, BwWriter writer,
                          uintptr_t ra)
{
    for (size_t i = 0; i < bw_triggers.watch_count; i++) {
        const BwWatch *watch = &bw_triggers.watches[i];

        if (ranges_overlap(BW_BY_OFFSET + offset, size, watch->address, watch->size) &&
            bw_watch_is_by_offset(watch) && is_due(watch->trigger, time)) {
            if (!bw_stops_hit()) {
                hit_watch(watch, MAX(BW_BY_OFFSET + offset, watch->address), time, ra);
            }
            hit.writer = writer;
        }
    }
}

static void check_offsets_of_store(uint64_t paddr, unsigned size, uintptr_t ra)
{
    uint64_t time = bw_position(ra).time;

    if (bw_map_find(paddr)) {
        return check_offsets(bw_map_offset(paddr), size, time, BW_BY_CPU, ra);
    }
    for (unsigned i = 0; i < size; i++) {
        BwVgaPlace place = bw_vga_store_place(paddr + i);

        for (unsigned plane = 0; plane < 4; plane++) {
            if (place.planes >> plane & 1) {
                check_offsets(place.offset + plane, 1, time, BW_BY_CPU, ra);
            }
        }
    }
}

static void after_write(const BwEvent *event)
{
    if (watching() && bw_triggers.watches_offsets && event->kind != BW_MMU) {
        check_offsets(event->address, event->size, event->time, bw_event_writer(event), 0);
    }
}

static void watched_access(uint64_t vaddr, uint64_t paddr, unsigned size, int flags, uintptr_t ra)
{
    if (watching() && bw_triggers.watches_offsets && flags & BP_MEM_WRITE) {
        check_offsets_of_store(paddr, size, ra);
    }
    for (size_t i = 0; watching() && i < bw_triggers.watch_count; i++) {
        const BwWatch *watch = &bw_triggers.watches[i];
        uint64_t address = watch->physical ? paddr : vaddr;

        /* A store to flash is a command. What changes the content is the device's own write. */
        if (watch->physical && watch->kind == BW_STOP_WRITE && bw_map_is_flash(paddr)) {
            continue;
        }
        if (bw_watch_flags(watch) & flags &&
            ranges_overlap(address, size, watch->address, watch->size) &&
            counts_at(watch->trigger, bw_position(ra).time)) {
            if (!bw_stops_hit()) {
                hit_watch(watch, MAX(address, watch->address), bw_position(ra).time, ra);
            }
            if (flags & BP_MEM_WRITE) {
                hit.writer = BW_BY_CPU;
            }
        }
    }
}

/* Whether a watchpoint leads into the frame of `paddr`, on any CPU that it is for. */
static bool leads_to(const BwWatch *watch, uint64_t paddr)
{
    uint64_t target;
    bool found;

    if (!watch->physical && watch->trigger->root != BW_ANY_ROOT) {
        BwRoot root = {watch->trigger->root, bw_current_root().paging};

        return bw_translate_in(root, watch->address, &target) &&
               BW_PAGE_OF(target) == BW_PAGE_OF(paddr);
    }
    if (watch->physical || !bw_translate(watch->address, &target)) {
        target = watch->paddr;
    }
    found = target != BW_UNMAPPED && BW_PAGE_OF(target) == BW_PAGE_OF(paddr);
    if (!found && !watch->physical && watch->trigger->cpu == BW_ANY_CPU && bw_vcpu_count > 1) {
        BW_FOR_EACH_CPU {
            /* A CPU that has not been started has no address space to speak of. */
            found |= bw_env->cr[0] & CR0_PG_MASK && bw_translate(watch->address, &target) &&
                     BW_PAGE_OF(target) == BW_PAGE_OF(paddr);
        }
    }
    return found;
}

static void before_write(const BwEvent *event, uint64_t paddr, const uint8_t *bytes G_GNUC_UNUSED,
                         size_t size, uintptr_t ra)
{
    for (size_t i = 0; watching() && i < bw_triggers.watch_count; i++) {
        const BwWatch *watch = &bw_triggers.watches[i];

        if (!(bw_watch_flags(watch) & BP_MEM_WRITE) || !is_due(watch->trigger, event->time) ||
            !ranges_overlap(BW_IN_PAGE(paddr), size, BW_IN_PAGE(watch->address), watch->size)) {
            continue;
        }
        if (leads_to(watch, paddr)) {
            if (!bw_stops_hit()) {
                hit_watch(watch,
                          MAX(watch->address, BW_PAGE_OF(watch->address) + BW_IN_PAGE(paddr)),
                          event->time, ra);
            }
            hit.writer = bw_event_writer(event);
        }
    }
}

static bool has_hit(void)
{
    return bw_stops_hit();
}

static const BwObserver observer = {
    .breaks_at = breaks_at,
    .after_steps = after_steps,
    .is_done = has_hit,
    .watch_flags = watch_flags,
    .watched_access = watched_access,
    .before_write = before_write,
    .after_write = after_write,
};

void bw_stops_set(const uint8_t *records, size_t size, const uint64_t *frames, size_t frame_count)
{
    bw_stops_track_context(NULL, false);
    bw_pruning_rule_out(false, false);
    bw_triggers_set(records, size, frames, frame_count);
    bw_blocks_arm_breakpoints(bw_triggers.breakpoints, bw_triggers.breakpoint_count);
    /* It stays while the stops are disarmed, so that no fill of the soft TLB misses a watch. */
    bw_observe(&observer);
    if (bw_triggers.watch_count) {
        bw_flush_soft_tlbs();
    }
}
