#include "engine/qemu.h"

#include "engine/debug/conditions.h"
#include "engine/debug/stops.h"
#include "engine/format/written_bytes.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/peek.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/vga_window.h"
#include "engine/machine/mmu/walk.h"
#include "engine/machine/observer.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/file/stored_pages.h"
#include "engine/play/file/waypoints.h"

#define UNMAPPED UINT64_MAX

/* The part of a watchpoint that lies in one page. */
typedef struct Watch {
    const BwTrigger *trigger;
    BwStopKind kind;
    bool physical;
    uint64_t address, size;
    /* Where it led when it was set, for address spaces that do not map it. */
    uint64_t paddr;
    /* Of a physical one's page: the version that was looked up last. */
    BwVersion version;
} Watch;

/* The records as they were set. */
static uint8_t *triggers;
static size_t triggers_size;

static uint64_t *breakpoints;
static size_t breakpoint_count;
static Watch *watches;
static size_t watch_count;
static bool watches_offsets;
static bool writes_are_ruled_out, code_is_ruled_out;

static bool awaits_mode_change;
/* The CPU that was running before the steps that are under way, and its mode then. */
static const BwVcpu *earlier_cpu;
static bool was_in_user_mode;

static bool tracks_context, context_alone;
static BwContext tracked;

static bool armed;
static uint64_t first_breakpoint_time;
static BwHit hit;

static int by_address(const void *one, const void *other)
{
    uint64_t a = *(const uint64_t *)one, b = *(const uint64_t *)other;

    return (a > b) - (a < b);
}

/* By the trigger's own CPU if it has one, and otherwise by the running one, or any with paging. */
static uint64_t frame_now(const BwTrigger *trigger, uint64_t vaddr)
{
    uint64_t paddr = UNMAPPED, found;

    if (trigger->cpu == BW_ANY_CPU && bw_translate(vaddr, &found)) {
        return found;
    }
    BW_FOR_EACH_CPU {
        bool counts = trigger->cpu == BW_ANY_CPU ? bw_env->cr[0] & CR0_PG_MASK
                                                 : trigger->cpu == bw_vcpu->number;

        if (counts && paddr == UNMAPPED && bw_translate(vaddr, &found)) {
            paddr = found;
        }
    }
    return paddr;
}

static void add_watch(const BwTrigger *trigger, const uint64_t *frames, size_t frame_count)
{
    for (uint64_t address = trigger->address, left = trigger->size; left;) {
        Watch watch = {
            .trigger = trigger,
            .kind = trigger->kind,
            .physical = trigger->physical,
            .address = address,
            .size = MIN(left, BW_PAGE_SIZE - BW_IN_PAGE(address)),
            .paddr = address,
        };

        if (frames) {
            watch.paddr = watch_count < frame_count ? frames[watch_count] : UNMAPPED;
        } else if (!watch.physical) {
            watch.paddr = frame_now(trigger, address);
        }
        watches = g_renew(Watch, watches, watch_count + 1);
        watches[watch_count++] = watch;
        address += watch.size;
        left -= watch.size;
    }
}

/* The trigger at an offset in the records, which it moves on. NULL at their end. */
static const BwTrigger *next_trigger(size_t *offset)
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

void bw_stops_frames(GByteArray *out)
{
    for (size_t i = 0; i < watch_count; i++) {
        g_byte_array_append(out, (uint8_t *)&watches[i].paddr, sizeof(uint64_t));
    }
}

bool bw_stops_any(void)
{
    return breakpoint_count || bw_stops_any_watchpoint() || tracks_context;
}

bool bw_stops_any_watchpoint(void)
{
    return watch_count || awaits_mode_change;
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

static bool counts_in(const BwTrigger *trigger, uint32_t interval)
{
    return trigger->from < bw_checkpoint_time(interval + 1) &&
           bw_checkpoint_time(interval) < trigger->until;
}

bool bw_stops_breakpoint_holds(uint64_t pc)
{
    const BwTrigger *trigger;

    for (size_t offset = 0; (trigger = next_trigger(&offset));) {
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
    return awaits_mode_change && earlier_cpu == bw_vcpu && was_in_user_mode != is_in_user_mode();
}

static void check_mode(void)
{
    const BwTrigger *trigger;
    bool changed = armed && !context_alone && mode_has_changed();

    for (size_t offset = 0; changed && !bw_stops_hit() && (trigger = next_trigger(&offset));) {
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
    } else if (!context_alone &&
               bsearch(&pc, breakpoints, breakpoint_count, sizeof(pc), by_address)) {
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

static int flags_of(const Watch *watch)
{
    return (watch->kind == BW_STOP_READ ? 0 : BP_MEM_WRITE) |
           (watch->kind == BW_STOP_WRITE ? 0 : BP_MEM_READ);
}

static bool is_by_offset(const Watch *watch)
{
    return watch->physical && watch->kind == BW_STOP_WRITE &&
           watch->address - BW_BY_OFFSET < bw_ram_size();
}

/* Whether a physical watchpoint has one RAM offset at all times. */
static bool has_one_offset(const Watch *watch, uint64_t *offset)
{
    *offset = watch->address - BW_BY_OFFSET;
    return is_by_offset(watch) || bw_map_is_fixed(watch->paddr, offset);
}

static void add_key(GByteArray *out, uint64_t key, const Watch *watch)
{
    BwIndexKey row = {key, BW_IN_PAGE(watch->address), watch->size};

    g_byte_array_append(out, (uint8_t *)&row, sizeof(row));
}

void bw_stops_index_keys(GByteArray *out)
{
    for (size_t i = 0; i < breakpoint_count; i++) {
        add_key(out, BW_KEY(BW_KEY_CODE, breakpoints[i]),
                &(Watch){.address = breakpoints[i], .size = 1});
    }
    for (const Watch *watch = watches; watch < watches + watch_count; watch++) {
        uint64_t offset = watch->address - BW_BY_OFFSET, paddr;

        if (watch->kind == BW_STOP_READ) {
            continue;
        }
        if (is_by_offset(watch)) {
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
            if (!has_root && watch->paddr != UNMAPPED) {
                add_key(out, BW_KEY(BW_KEY_OUTSIDE, watch->paddr), watch);
            }
        }
    }
}

void bw_stops_rule_out(bool writes, bool code)
{
    writes_are_ruled_out = writes;
    code_is_ruled_out = code;
}

static bool is_ruled_out(const Watch *watch)
{
    return writes_are_ruled_out && watch->kind == BW_STOP_WRITE;
}

bool bw_stops_may_hit(void)
{
    bool possible = (breakpoint_count && !code_is_ruled_out) || awaits_mode_change;

    for (size_t i = 0; i < watch_count; i++) {
        possible |= !is_ruled_out(&watches[i]);
    }
    return possible;
}

/* Checkpoints tell this in one lookup for any number of intervals. */
static bool frame_is_left_alone(Watch *watch, uint32_t interval)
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

static bool may_be_hit(const Watch *watch, const BwSummary *summary)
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
    if (flags_of(watch) & BP_MEM_READ &&
        bw_summary_has(summary, BW_LOADED, watch->address, watch->size)) {
        return true;
    }
    return flags_of(watch) & BP_MEM_WRITE && !writes_are_ruled_out &&
           (bw_summary_has(summary, BW_STORED, watch->address, watch->size) ||
            find_next_bit(summary->outside_words, end, first) < end);
}

bool bw_stops_may_hit_in_leg(uint64_t time)
{
    uint32_t interval = bw_checkpoint_before(time);
    bool possible = breakpoint_count && !code_is_ruled_out;
    const BwSummary *summary;
    const BwTrigger *trigger;

    if (awaits_mode_change) {
        return true;
    }
    for (size_t i = 0; i < watch_count && !possible; i++) {
        possible = !is_ruled_out(&watches[i]) && !frame_is_left_alone(&watches[i], interval);
    }
    if (!possible || !(summary = bw_read_leg_summary(time))) {
        return possible;
    }
    for (size_t offset = 0; (trigger = next_trigger(&offset));) {
        if (trigger->kind == BW_STOP_BREAKPOINT && !code_is_ruled_out &&
            counts_in(trigger, interval) && bw_summary_has(summary, BW_RAN, trigger->address, 1)) {
            return true;
        }
    }
    for (size_t i = 0; i < watch_count; i++) {
        if (counts_in(watches[i].trigger, interval) && may_be_hit(&watches[i], summary)) {
            return true;
        }
    }
    return false;
}

static bool watching(void)
{
    return armed && !context_alone;
}

/* Where the VGA's window leads can change with no flush of the soft TLB. */
static bool may_lead_to_offset(const Watch *watch, uint64_t paddr)
{
    return bw_map_find(paddr)
               ? BW_PAGE_OF(BW_BY_OFFSET + bw_map_offset(paddr)) == BW_PAGE_OF(watch->address)
               : bw_is_in_vga_window(paddr);
}

static int watch_flags(uint64_t vaddr, uint64_t paddr)
{
    int flags = 0;

    for (size_t i = 0; i < watch_count; i++) {
        if (is_by_offset(&watches[i]) ? may_lead_to_offset(&watches[i], paddr)
                                      : BW_PAGE_OF(watches[i].address) ==
                                            BW_PAGE_OF(watches[i].physical ? paddr : vaddr)) {
            flags |= flags_of(&watches[i]);
        }
    }
    return flags;
}

static void hit_watch(const Watch *watch, uint64_t address, uint64_t time, uintptr_t ra)
{
    bw_stop_after_step(ra);
    hit = (BwHit){.kind = watch->kind, .address = address, .time = time};
}

static void check_offsets(uint64_t offset, uint64_t size, uint64_t time, BwWriter writer,
                          uintptr_t ra)
{
    for (size_t i = 0; i < watch_count; i++) {
        const Watch *watch = &watches[i];

        if (ranges_overlap(BW_BY_OFFSET + offset, size, watch->address, watch->size) &&
            is_by_offset(watch) && is_due(watch->trigger, time)) {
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
    if (watching() && watches_offsets && event->kind != BW_MMU) {
        check_offsets(event->address, event->size, event->time, bw_event_writer(event), 0);
    }
}

static void watched_access(uint64_t vaddr, uint64_t paddr, unsigned size, int flags, uintptr_t ra)
{
    if (watching() && watches_offsets && flags & BP_MEM_WRITE) {
        check_offsets_of_store(paddr, size, ra);
    }
    for (size_t i = 0; watching() && i < watch_count; i++) {
        const Watch *watch = &watches[i];
        uint64_t address = watch->physical ? paddr : vaddr;

        /* A store to flash is a command. What changes the content is the device's own write. */
        if (watch->physical && watch->kind == BW_STOP_WRITE && bw_map_is_flash(paddr)) {
            continue;
        }
        if (flags_of(watch) & flags && ranges_overlap(address, size, watch->address, watch->size) &&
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
static bool leads_to(const Watch *watch, uint64_t paddr)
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
    found = target != UNMAPPED && BW_PAGE_OF(target) == BW_PAGE_OF(paddr);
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
    for (size_t i = 0; watching() && i < watch_count; i++) {
        const Watch *watch = &watches[i];

        if (!(flags_of(watch) & BP_MEM_WRITE) || !is_due(watch->trigger, event->time) ||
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
    const BwTrigger *trigger;

    g_free(triggers);
    triggers = g_memdup2(records, size);
    triggers_size = size;
    breakpoints = g_renew(uint64_t, breakpoints, size / sizeof(*trigger) + 1);
    breakpoint_count = watch_count = 0;
    awaits_mode_change = writes_are_ruled_out = code_is_ruled_out = false;
    bw_stops_track_context(NULL, false);
    for (size_t offset = 0; (trigger = next_trigger(&offset));) {
        if (trigger->kind == BW_STOP_BREAKPOINT) {
            breakpoints[breakpoint_count++] = trigger->address;
        } else if (trigger->kind == BW_STOP_MODE_CHANGE) {
            awaits_mode_change = true;
        } else {
            add_watch(trigger, frames, frame_count);
        }
    }
    watches_offsets = false;
    for (size_t i = 0; i < watch_count; i++) {
        watches_offsets |= is_by_offset(&watches[i]);
    }
    qsort(breakpoints, breakpoint_count, sizeof(*breakpoints), by_address);
    bw_blocks_arm_breakpoints(breakpoints, breakpoint_count);
    /* It stays while the stops are disarmed, so that no fill of the soft TLB misses a watch. */
    bw_observe(&observer);
    if (watch_count) {
        bw_flush_soft_tlbs();
    }
}
