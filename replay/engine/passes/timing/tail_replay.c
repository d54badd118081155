#include "engine/qemu.h"

#include "engine/format/limits.h"
#include "engine/machine/clock.h"
#include "engine/machine/memory/usage.h"
#include "engine/machine/mmu/roots_seen.h"
#include "engine/machine/tcg/cpus.h"
#include "engine/passes/timing/report.h"
#include "engine/passes/timing/tail_replay.h"
#include "engine/passes/timing/timing.h"
#include "engine/passes/timing/waypoint_maker.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"
#include "engine/play/snapshots.h"
#include "engine/play/timed_events.h"

static GHashTable *roots_seen;

static void control_write(void)
{
    bw_roots_seen_note(roots_seen);
}

void bw_reach_end_of_tail(const BwTail *tail)
{
    char *differences = tail->cpu ? bw_cpus_differences(tail->cpu) : NULL;
    BW_DEFER(g_free, differences);

    if (differences) {
        bw_fail(BW_DIVERGED, bw_now(), "at the end of the log, %s", differences);
    }
    /* As at a checkpoint, the next interval goes on from the flags that the hardware had. */
    if (tail->cpu && bw_on_hardware) {
        GBytes *tlb = bw_cpus_save_tlbs();
        BW_DEFER(g_bytes_unref, tlb);

        if (!bw_cpus_load(tail->cpu, tlb)) {
            bw_fail(BW_DAMAGED, bw_now(), "the state at the end of the log is malformed");
        }
    }
}

static void stop_noting(void *opaque G_GNUC_UNUSED)
{
    bw_usage_stop();
    bw_player_distrust_state();
}

static void replay_timed(uint32_t interval, const BwTail *tail, GByteArray *out)
{
    static BwDriver driver;
    BwFindings found = {.start = bw_checkpoint_time(interval), .take_summary = bw_usage_take};
    BW_DEFER(stop_noting, NULL);

    found.steps = tail->reach.time - found.start;
    if (!tail->cpu || !found.steps || found.steps > BW_MOST_SOFTWARE_STEPS) {
        bw_fail(BW_DAMAGED, found.start, "the log after the last checkpoint is malformed");
    }
    g_clear_pointer(&roots_seen, g_hash_table_unref);
    found.roots_seen = roots_seen = bw_roots_seen_new();
    bw_player_distrust_state();
    bw_snapshot_restore_checkpoint(interval, found.start);
    bw_usage_start();
    bw_waypoint_maker_begin(UINT64_MAX);
    driver = bw_replay_driver;
    driver.control_write = control_write;
    bw_driver = &driver;
    bw_player_advance_in_interval(tail->reach.time);
    bw_reach_end_of_tail(tail);
    BW_FOR_EACH_CPU {
        control_write();
    }
    found.events = bw_timed_events(interval, &found.event_count);
    bw_report_interval(&found, out);
}

void bw_replay_tail(uint64_t waypoint_steps, GByteArray *out)
{
    uint32_t interval = bw_last_checkpoint();
    const BwTail *tail = bw_tail_load(interval, bw_checkpoint_time(interval));

    g_byte_array_append(out, (const uint8_t *)&tail->reach.elapsed_ns, sizeof(uint64_t));
    if (bw_on_hardware) {
        bw_time_interval(interval, waypoint_steps, out);
    } else {
        replay_timed(interval, tail, out);
    }
}
