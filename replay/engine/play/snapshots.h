/* Restores the machine from a checkpoint or a waypoint in the file, or from a snapshot kept in
 * memory. */
#pragma once

#include "engine/play/file/reader.h"
#include "engine/play/pages.h"

typedef struct BwSnapshot {
    uint64_t time;
    size_t event_position;
    BwCheckpoint state;
    BwOverlay *overlay;
} BwSnapshot;

/* The time of the last such moment at or before `time`. */
uint64_t bw_snapshot_before(uint64_t time);

/* Puts the machine back to that moment. */
void bw_snapshot_restore_before(uint64_t time);

/* Whether those two may choose a waypoint. */
void bw_snapshots_use_waypoints(bool use);

/* Keeps the present in memory. Its pages take room only as the replay goes on and changes them. */
void bw_snapshot_take(void);
/* So call this after any steps. Past a budget, it drops the states farthest from the present. */
void bw_snapshots_trim(void);
void bw_snapshots_drop(void);

/* For a caller that keeps its own snapshots, and counts time from a checkpoint that has none. */
BwSnapshot bw_snapshot_capture(void);
void bw_snapshot_restore(const BwSnapshot *snapshot, uint32_t interval);
void bw_snapshot_clear(BwSnapshot *snapshot);
void bw_snapshot_restore_checkpoint(uint32_t checkpoint, uint64_t as_time);

/* The replay has reached that state's time. It has diverged unless the machine is as stored. */
void bw_snapshot_reach_checkpoint(uint32_t checkpoint, BwPatcher *patch);
void bw_snapshot_reach_waypoint(void);
