#include "engine/qemu.h"

#include "engine/cpu/steps.h"
#include "engine/follow/cues.h"
#include "engine/follow/follower.h"
#include "engine/follow/hardware.h"
#include "engine/follow/patches.h"
#include "engine/follow/search.h"
#include "engine/log/sightings.h"
#include "engine/log/uses.h"
#include "engine/play/failure.h"
#include "engine/play/player.h"
#include "engine/play/snapshots.h"

static GHashTable *sightings;

static void input(BwEvent *event)
{
    bw_cues_input(event, bw_search_overrun);
}

static void output(const BwEvent *event)
{
    bw_cues_output(event, bw_search_overrun);
}

/* KVM does not tell of these, so the follower's own go into the log. */
static void note(const BwEvent *event)
{
    g_array_append_vals(bw_cues_timed(), event, 1);
}

static void control_write(void)
{
    bw_sightings_note(sightings);
}

static const BwDriver driver = {
    .input = input,
    .output = output,
    .note = note,
    .mmu_write = bw_cues_mmu_write,
    .control_write = control_write,
    .need_page = bw_pages_need,
    .breaks_at = bw_search_breaks_at,
};

/* Own-step cues that were logged with one time make one step, unless they are interrupts. */
static unsigned cues_in_step(void)
{
    unsigned count = 1;

    while (bw_cue(count) && bw_cue(count)->own_step && bw_cue(count)->time == bw_cue(0)->time &&
           !bw_event_is_delivery(bw_cue(count)->kind)) {
        count++;
    }
    return count;
}

static uint64_t run_time_to_next_mark(void)
{
    unsigned ahead = 0;

    while (bw_cue(ahead) && bw_cue(ahead)->kind != BW_MARK) {
        ahead++;
    }
    return bw_cue(ahead) ? bw_cue(ahead)->value : 0;
}

static bool mark_is_next(void)
{
    const BwEvent *cue = bw_cue(bw_cues_leading_writes());

    return cue && cue->kind == BW_MARK;
}

static void follow_to_next_mark(uint32_t interval)
{
    uint64_t since = bw_now(), limit = since + BW_MOST_STEPS_IN(run_time_to_next_mark());

    while (bw_cue(0) && !mark_is_next()) {
        bw_clear_attention();
        if (bw_cue(0)->own_step) {
            bw_cues_play_step(cues_in_step());
        } else if (!bw_cpu->halted && bw_now() < limit) {
            bw_run(limit);
        } else {
            bw_fail(BW_DIVERGED, since, "the replay never comes to %s; it %s at RIP %#" PRIx64,
                    bw_event_describe(bw_cue(0)), bw_cpu->halted ? "halts" : "still runs",
                    bw_env->eip);
        }
    }
    if (bw_cue(0)) {
        bw_search(interval, since);
    }
}

static void follow_interval(uint32_t interval)
{
    while (bw_cue(0)) {
        follow_to_next_mark(interval);
    }
    if (!bw_now()) {
        bw_fail(BW_DIVERGED, 0, "the replay makes no step between two checkpoints");
    }
    control_write();
    bw_patch_up_to_checkpoint(interval + 1, sightings);
}

static char *explain_failure(void)
{
    uint64_t rip = bw_take_approximate_rip();

    return rip ? g_strdup_printf("%s; the likely cause is the instruction at RIP %#" PRIx64
                                 ", whose result differs between CPUs",
                                 bw_failure.message, rip)
               : g_strdup(bw_failure.message);
}

/* Ends the timed log at the failure, but keeps the console, a step for each byte. */
static uint64_t cut_short(const char *message)
{
    GArray *timed = bw_cues_timed();
    g_autoptr(GArray) lost = g_array_new(false, false, sizeof(BwEvent));
    BwEvent end = {.kind = BW_DIVERGENCE, .time = bw_failure.time, .own_step = true};
    unsigned kept = 0;

    while (kept < timed->len && g_array_index(timed, BwEvent, kept).time < end.time) {
        kept++;
    }
    g_array_append_vals(lost, &g_array_index(timed, BwEvent, kept), timed->len - kept);
    for (unsigned ahead = 0; bw_cue(ahead); ahead++) {
        g_array_append_vals(lost, bw_cue(ahead), 1);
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

static void put(GByteArray *out, uint64_t number)
{
    g_byte_array_append(out, (uint8_t *)&number, sizeof(number));
}

static void put_sighting(gpointer key, gpointer value G_GNUC_UNUSED, gpointer out)
{
    const BwSighting *seen = key;

    put(out, seen->root.table);
    put(out, seen->root.paging);
    put(out, seen->exit_page);
}

static GBytes *packed_summary(void)
{
    g_autoptr(GBytes) summary = bw_summary_encode(bw_uses_take());

    return bw_pack(g_bytes_get_data(summary, NULL), g_bytes_get_size(summary));
}

static void report(uint64_t steps, bool diverged, GByteArray *out)
{
    g_autoptr(GByteArray) log = g_byte_array_new(), console = g_byte_array_new();
    g_autoptr(GBytes) packed = NULL, summary = NULL;
    const GArray *timed = bw_cues_timed();
    BwEventCodec codec = {0};
    uint64_t patched = 0;

    for (unsigned i = 0; i < timed->len; i++) {
        const BwEvent *event = &g_array_index(timed, BwEvent, i);

        bw_event_encode(&codec, event, log);
        bw_uses_note_event(event);
        patched += event->kind == BW_PATCH ? event->size : 0;
        if (event->kind == BW_CONSOLE) {
            put(console, event->time);
            put(console, event->value);
        }
    }
    packed = bw_pack(log->data, log->len);
    summary = diverged ? g_bytes_new(NULL, 0) : packed_summary();
    bw_uses_stop();
    put(out, steps);
    put(out, timed->len);
    put(out, patched);
    put(out, diverged);
    put(out, console->len / 16);
    put(out, g_hash_table_size(sightings));
    put(out, g_bytes_get_size(summary));
    g_byte_array_append(out, console->data, console->len);
    g_hash_table_foreach(sightings, put_sighting, out);
    g_byte_array_append(out, g_bytes_get_data(summary, NULL), g_bytes_get_size(summary));
    g_byte_array_append(out, g_bytes_get_data(packed, NULL), g_bytes_get_size(packed));
}

void bw_follow(uint32_t interval, GByteArray *out)
{
    sigjmp_buf outer;
    bool failed;

    g_clear_pointer(&sightings, g_hash_table_unref);
    sightings = bw_sightings_new();
    bw_player_distrust_state();
    bw_snapshot_restore_checkpoint(interval, 0);
    bw_cues_load(interval);
    bw_take_approximate_rip();
    bw_uses_start();
    bw_driver = &driver;
    memcpy(outer, bw_failure.handler, sizeof(outer));
    if (sigsetjmp(bw_failure.handler, 0)) {
        failed = true;
    } else {
        follow_interval(interval);
        failed = false;
    }
    memcpy(bw_failure.handler, outer, sizeof(outer));
    bw_search_abandon();
    bw_player_distrust_state();
    if (!failed) {
        report(bw_now(), false, out);
    } else if (bw_failure.status == BW_DIVERGED) {
        g_autofree char *message = explain_failure();

        report(cut_short(message), true, out);
    } else {
        bw_uses_stop();
        siglongjmp(bw_failure.handler, 1);
    }
}
