#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/tcg/cpus.h"
#include "engine/play/board.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/file/waypoints.h"
#include "engine/play/pages.h"
#include "engine/play/snapshots.h"
#include "engine/play/timed_events.h"
#include "engine/process/cache.h"

#define MOST_SNAPSHOTS 64

static BwSnapshot snapshots[MOST_SNAPSHOTS];
static size_t count;
static uint64_t tlb_bytes;
static bool uses_waypoints = true;

void bw_snapshots_use_waypoints(bool use)
{
    uses_waypoints = use;
}

/* A checkpoint needs no look at the waypoints, so damage to them costs no pass its start. */
static uint64_t stored_before(uint64_t time)
{
    uint64_t checkpoint = bw_checkpoint_time(bw_checkpoint_before(time));

    return uses_waypoints && time > checkpoint ? bw_leg_at(time).start : checkpoint;
}

/* NULL if no snapshot is nearer than a state in the file. */
static const BwSnapshot *snapshot_before(uint64_t time)
{
    uint64_t nearest = stored_before(time);
    const BwSnapshot *found = NULL;

    for (size_t i = 0; i < count; i++) {
        if (snapshots[i].time > nearest && snapshots[i].time <= time) {
            found = &snapshots[i];
            nearest = found->time;
        }
    }
    return found;
}

uint64_t bw_snapshot_before(uint64_t time)
{
    const BwSnapshot *snapshot = snapshot_before(time);

    return snapshot ? snapshot->time : stored_before(time);
}

void bw_snapshot_restore(const BwSnapshot *snapshot, uint32_t interval)
{
    bw_set_now(snapshot->time);
    bw_board_need_cpus(bw_cpus_count_in(snapshot->state.cpu));
    if (!bw_cpus_load(snapshot->state.cpu, snapshot->state.tlb) ||
        !bw_map_stage(snapshot->state.map)) {
        bw_fail(BW_DAMAGED, snapshot->time, "the checkpoint is malformed");
    }
    bw_map_commit();
    bw_pages_restore(interval, snapshot->overlay);
    bw_timed_move(interval, snapshot->event_position);
}

/* The caller clears the snapshot, after a failure too. */
static void read_waypoint(uint64_t time, BwSnapshot *snapshot)
{
    GArray *pages = g_array_new(false, false, sizeof(BwWaypointPage));
    BW_DEFER(g_array_unref, pages);

    bw_read_waypoint(time, &snapshot->state, pages);
    snapshot->time = time;
    snapshot->overlay = bw_overlay_of_waypoint(pages);
    snapshot->event_position = bw_timed_position_at(time);
}

static void restore_waypoint(uint64_t time)
{
    BwSnapshot waypoint = {0};
    BW_DEFER(bw_snapshot_clear, &waypoint);

    read_waypoint(time, &waypoint);
    bw_snapshot_restore(&waypoint, bw_checkpoint_before(time));
}

void bw_snapshot_restore_before(uint64_t time)
{
    const BwSnapshot *snapshot = snapshot_before(time);
    uint32_t checkpoint = bw_checkpoint_before(time);

    if (snapshot) {
        bw_snapshot_restore(snapshot, checkpoint);
    } else if (stored_before(time) > bw_checkpoint_time(checkpoint)) {
        restore_waypoint(stored_before(time));
    } else {
        bw_snapshot_restore_checkpoint(checkpoint, bw_checkpoint_time(checkpoint));
    }
}

void bw_snapshot_restore_checkpoint(uint32_t checkpoint, uint64_t as_time)
{
    BwCheckpoint state = {0};
    BW_DEFER(bw_checkpoint_clear, &state);

    bw_read_checkpoint(checkpoint, &state);
    bw_snapshot_restore(&(BwSnapshot){.time = as_time, .state = state}, checkpoint);
}

BwSnapshot bw_snapshot_capture(void)
{
    return (BwSnapshot){
        .time = bw_now(),
        .event_position = bw_timed_position(),
        .state = {bw_cpus_save_states(), bw_cpus_save_tlbs(), g_bytes_ref(bw_map_latest())},
        .overlay = bw_pages_capture(),
    };
}

void bw_snapshot_clear(BwSnapshot *snapshot)
{
    bw_checkpoint_clear(&snapshot->state);
    g_clear_pointer(&snapshot->overlay, bw_overlay_free);
}

/* Snapshots between which the TLB has not changed share it. */
static uint64_t bytes_of_own_tlb(const BwSnapshot *snapshot)
{
    for (const BwSnapshot *other = snapshots; other < snapshots + count; other++) {
        if (other != snapshot && other->state.tlb == snapshot->state.tlb) {
            return 0;
        }
    }
    return g_bytes_get_size(snapshot->state.tlb);
}

static void drop(BwSnapshot *snapshot)
{
    tlb_bytes -= bytes_of_own_tlb(snapshot);
    bw_snapshot_clear(snapshot);
    *snapshot = snapshots[--count];
}

static uint64_t distance(const BwSnapshot *snapshot)
{
    return MAX(snapshot->time, bw_now()) - MIN(snapshot->time, bw_now());
}

static void drop_farthest(void)
{
    BwSnapshot *farthest = &snapshots[0];

    for (size_t i = 1; i < count; i++) {
        if (distance(&snapshots[i]) > distance(farthest)) {
            farthest = &snapshots[i];
        }
    }
    drop(farthest);
}

void bw_snapshots_trim(void)
{
    /* The last one stays whatever the size of its TLB, since that does not grow. */
    while (count && bw_overlay_bytes() + (count > 1 ? tlb_bytes : 0) > BW_CACHE_FOR_PAGES) {
        drop_farthest();
    }
}

void bw_snapshot_take(void)
{
    if (count == MOST_SNAPSHOTS) {
        drop_farthest();
    }
    snapshots[count] = bw_snapshot_capture();
    tlb_bytes += bytes_of_own_tlb(&snapshots[count++]);
}

void bw_snapshots_drop(void)
{
    while (count) {
        drop(&snapshots[0]);
    }
}

void bw_snapshot_reach_checkpoint(uint32_t checkpoint, BwPatcher *patch)
{
    BwCheckpoint recorded = {0};
    BW_DEFER(bw_checkpoint_clear, &recorded);

    bw_read_checkpoint(checkpoint, &recorded);

    char *differences = bw_cpus_differences(recorded.cpu);
    BW_DEFER(g_free, differences);
    GBytes *tlb = bw_cpus_save_tlbs();
    BW_DEFER(g_bytes_unref, tlb);

    if (differences) {
        bw_fail(BW_DIVERGED, bw_now(), "at this checkpoint, %s", differences);
    }
    if (bw_on_hardware && !bw_cpus_load(recorded.cpu, recorded.tlb)) {
        bw_fail(BW_DAMAGED, bw_now(), "the checkpoint is malformed");
    }
    bw_pages_reach(checkpoint, patch);
    if (!g_bytes_equal(tlb, recorded.tlb) || !g_bytes_equal(bw_map_latest(), recorded.map)) {
        bw_fail(BW_DIVERGED, bw_now(), "at this checkpoint, the %s differs from the recording",
                g_bytes_equal(tlb, recorded.tlb) ? "memory map" : "TLB");
    }
    bw_timed_move(checkpoint, 0);
}

static bool is_as(GBytes *ours, GBytes *stored)
{
    BW_DEFER(g_bytes_unref, ours);

    return g_bytes_equal(ours, stored);
}

void bw_snapshot_reach_waypoint(void)
{
    BwSnapshot waypoint = {0};
    BW_DEFER(bw_snapshot_clear, &waypoint);
    const char *differing;

    read_waypoint(bw_now(), &waypoint);
    differing = !is_as(bw_cpus_save_states(), waypoint.state.cpu)     ? "CPU's state"
                : !is_as(bw_cpus_save_tlbs(), waypoint.state.tlb)     ? "TLB"
                : !g_bytes_equal(bw_map_latest(), waypoint.state.map) ? "memory map"
                                                                      : NULL;
    if (differing) {
        bw_fail(BW_DIVERGED, bw_now(), "at this waypoint, the %s differs", differing);
    }
    bw_pages_reach_waypoint(waypoint.overlay);
}
