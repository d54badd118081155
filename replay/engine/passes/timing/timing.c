#include "engine/qemu.h"

#include "recorder-kmod/backwalk_uapi.h"

#include "engine/format/limits.h"
#include "engine/machine/hardware/host_cpu.h"
#include "engine/machine/memory/usage.h"
#include "engine/machine/mmu/roots_seen.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/tcg/hardware.h"
#include "engine/machine/tcg/steps.h"
#include "engine/passes/timing/mark_search.h"
#include "engine/passes/timing/patches.h"
#include "engine/passes/timing/report.h"
#include "engine/passes/timing/tail_replay.h"
#include "engine/passes/timing/timing.h"
#include "engine/passes/timing/untimed_events.h"
#include "engine/passes/timing/waypoint_maker.h"
#include "engine/play/file/failure.h"
#include "engine/play/player.h"
#include "engine/play/snapshots.h"

/* The rest of an interval's events is kept for the kinds that the recorder has logged. */
#define MOST_EVENTS_WITH_RESULTS (BW_MOST_EVENTS / 4 * 3)

static GHashTable *roots_seen;
static GStringChunk *noted_data;
/* The interval has used the addresses of the module's copies, where the recorder saw no exit. */
static bool has_used_copies;

static void note_use_of_copies(const BwEvent *event)
{
    has_used_copies |= (event->kind == BW_MMIO_READ || event->kind == BW_MMIO_WRITE) &&
                       event->address - BACKWALK_COPIES_ADDRESS < BACKWALK_COPIES_SIZE &&
                       bw_tlb_model == BW_TLB_LOGGED;
}

static void input(BwEvent *event)
{
    note_use_of_copies(event);
    bw_untimed_supply_input(event, bw_mark_search_overrun);
}

static void output(const BwEvent *event)
{
    note_use_of_copies(event);
    bw_untimed_check_output(event, bw_mark_search_overrun);
}

static void before_vga_access(const BwEvent *access)
{
    bw_untimed_pass_vga_access(access, bw_mark_search_overrun);
}

static void new_root(uint64_t cr3, uintptr_t ra)
{
    bw_untimed_new_root(cr3, ra, bw_mark_search_overrun);
}

/* KVM does not tell of these, so the timing pass's own go into the log. */
static void note(const BwEvent *event)
{
    BwEvent kept = *event;

    if (event->kind == BW_RESULT) {
        if (bw_timed_so_far()->len >= MOST_EVENTS_WITH_RESULTS) {
            bw_fail(BW_DIVERGED, event->time,
                    "the interval has more results that differ between CPUs than its log can hold");
        }
        kept.data = (uint8_t *)g_string_chunk_insert_len(noted_data, (const char *)event->data,
                                                         event->size);
    }
    g_array_append_val(bw_timed_so_far(), kept);
}

static void control_write(void)
{
    bw_roots_seen_note(roots_seen);
}

static const BwDriver driver = {
    .input = input,
    .output = output,
    .before_vga_access = before_vga_access,
    .note = note,
    .mmu_write = bw_untimed_mmu_write,
    .refill = bw_untimed_refill,
    .new_root = new_root,
    .control_write = control_write,
    .need_page = bw_pages_need,
};

/* Own-step events that were logged with one time make one step, unless they are interrupts. */
static unsigned events_in_step(void)
{
    unsigned count = 1;

    while (bw_untimed_event(count) && bw_untimed_event(count)->own_step &&
           bw_untimed_event(count)->time == bw_untimed_event(0)->time &&
           !bw_event_is_delivery(bw_untimed_event(count)->kind)) {
        count++;
    }
    return count;
}

static uint64_t run_time_to_next_mark(void)
{
    unsigned ahead = 0;

    while (bw_untimed_event(ahead) && bw_untimed_event(ahead)->kind != BW_MARK) {
        ahead++;
    }
    return bw_untimed_event(ahead) ? bw_untimed_event(ahead)->value : 0;
}

static bool mark_is_next(void)
{
    const BwEvent *logged = bw_untimed_event(bw_untimed_leading_writes());

    return logged && logged->kind == BW_MARK;
}

static void time_up_to_next_mark(uint32_t interval)
{
    uint64_t since = bw_now(), limit = since + BW_MOST_STEPS_IN(run_time_to_next_mark());

    while (bw_untimed_event(0) && !mark_is_next()) {
        bw_clear_attention();
        if (bw_untimed_event(0)->own_step) {
            bw_untimed_play_step(events_in_step());
        } else if (!bw_cpu->halted && bw_now() < limit) {
            bw_run_with_waypoints(limit);
        } else {
            bw_fail(BW_DIVERGED, since, "the replay never comes to %s; it %s at RIP %#" PRIx64,
                    bw_event_describe(bw_untimed_event(0)).text,
                    bw_cpu->halted ? "halts" : "still runs", bw_env->eip);
        }
    }
    if (bw_untimed_event(0)) {
        bw_run_to_mark(interval, since);
    }
}

static void time_all_events(void *number)
{
    uint32_t interval = GPOINTER_TO_UINT(number);

    while (bw_untimed_event(0)) {
        time_up_to_next_mark(interval);
    }
    if (!bw_now()) {
        bw_fail(BW_DIVERGED, 0, "the replay makes no step between two checkpoints");
    }
    BW_FOR_EACH_CPU {
        control_write();
    }
    if (bw_tail_of(interval)) {
        bw_reach_end_of_tail(bw_tail_of(interval));
    } else {
        bw_patch_up_to_checkpoint(interval + 1, roots_seen);
    }
}

static char *explain_failure(void)
{
    uint64_t rip = bw_take_approximate_rip();
    GString *text = g_string_new(bw_failure.message);

    if (has_used_copies) {
        g_string_append_printf(text,
                               "; under KVM the guest must not use the 4 MiB of physical addresses "
                               "from %#" PRIx64 ", which belong to the module",
                               (uint64_t)BACKWALK_COPIES_ADDRESS);
        return g_string_free(text, false);
    }
    if (rip && !bw_host_can_be_asked(true)) {
        g_string_append_printf(text,
                               "; a possible cause is the instruction at RIP %#" PRIx64
                               ", whose result differs between CPUs",
                               rip);
    }
    if (bw_other_host_name()) {
        g_string_append_printf(text, "; it was recorded on one CPU (%s) and timed on another (%s)",
                               bw_host_name(), bw_other_host_name());
    }
    return g_string_free(text, false);
}

/* Ends the timed log at the failure, but keeps the console, a step for each byte. */
static uint64_t cut_short(const char *message)
{
    GArray *timed = bw_timed_so_far();
    GArray *lost = g_array_new(false, false, sizeof(BwEvent));
    BW_DEFER(g_array_unref, lost);
    BwEvent end = {.kind = BW_DIVERGENCE, .time = bw_failure.time, .own_step = true};
    unsigned kept = 0;

    bw_waypoint_maker_drop_after(MAX(end.time, 1) - 1);
    while (kept < timed->len && g_array_index(timed, BwEvent, kept).time < end.time) {
        kept++;
    }
    g_array_append_vals(lost, &g_array_index(timed, BwEvent, kept), timed->len - kept);
    for (unsigned ahead = 0; bw_untimed_event(ahead); ahead++) {
        g_array_append_vals(lost, bw_untimed_event(ahead), 1);
    }
    g_array_set_size(timed, kept);
    end.data = (const uint8_t *)message;
    end.size = strlen(message);
    g_array_append_val(timed, end);
    for (unsigned i = 0; i < lost->len; i++) {
        BwEvent event = g_array_index(lost, BwEvent, i);

        if (event.kind == BW_CONSOLE) {
            event.time = ++end.time;
            g_array_append_val(timed, event);
        }
    }
    return end.time + 1;
}

static void report(uint64_t steps, bool diverged, GByteArray *out)
{
    const GArray *timed = bw_timed_so_far();

    bw_report_interval(
        &(BwFindings){
            .events = (const BwEvent *)timed->data,
            .event_count = timed->len,
            .steps = steps,
            .roots_seen = roots_seen,
            .take_summary = diverged ? NULL : bw_waypoint_maker_whole_summary,
        },
        out);
}

void bw_time_interval(uint32_t interval, uint64_t waypoint_steps, GByteArray *out)
{
    bool failed;

    g_clear_pointer(&roots_seen, g_hash_table_unref);
    roots_seen = bw_roots_seen_new();
    has_used_copies = false;
    g_clear_pointer(&noted_data, g_string_chunk_free);
    noted_data = g_string_chunk_new(64 * KiB);
    bw_player_distrust_state();
    bw_snapshot_restore_checkpoint(interval, 0);
    bw_untimed_load(interval);
    bw_take_approximate_rip();
    bw_usage_start();
    bw_waypoint_maker_begin(waypoint_steps);
    bw_driver = &driver;
    bw_observe(&(BwObserver){.breaks_at = bw_mark_search_breaks_at});
    failed = bw_try(time_all_events, GUINT_TO_POINTER(interval)) != BW_OK;
    bw_mark_search_abandon();
    bw_player_distrust_state();
    if (!failed) {
        report(bw_now(), false, out);
    } else if (bw_failure.status == BW_DIVERGED && !bw_tail_of(interval)) {
        char *message = explain_failure();
        BW_DEFER(g_free, message);

        report(cut_short(message), true, out);
    } else {
        bw_usage_stop();
        bw_fail_again();
    }
}
