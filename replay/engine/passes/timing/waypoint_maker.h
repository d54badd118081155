/*
 * Leaves waypoints behind the timing pass. Hardware runs far more steps between two checkpoints
 * than a seek should replay.
 */
#pragma once

#include "engine/format/summary.h"

/* The machine stands at the interval's checkpoint. It makes a waypoint every `steps` steps. */
void bw_waypoint_maker_begin(uint64_t steps);

/* In place of bw_run. */
void bw_run_with_waypoints(uint64_t limit);

/* The timing pass has gone back to this time, or has lost the recording there. */
void bw_waypoint_maker_drop_after(uint64_t time);

/* In place of bw_usage_take, at the interval's end. */
BwSummary bw_waypoint_maker_whole_summary(void);

size_t bw_waypoints_made(void);

/*
 * Appends six sections for each waypoint: its time, and its packed summary, CPU state, TLB, memory
 * map and list of pages. The sections of their contents follow.
 */
void bw_waypoint_maker_report(GByteArray *out);
