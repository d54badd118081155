/*
 * Carries out the stalls of a run. A stall names an instruction and not a step, so it keeps its
 * meaning when an earlier one is taken away.
 */
#pragma once

#include "engine/format/hunt.h"

/* For the observer. It is asked again about the same step, and gives the same answer. */
bool bw_stalls_break_at(uint64_t pc, uint64_t time);

/* Replaces the stalls of the last run. */
void bw_stalls_arm(const BwStall *stalls, size_t count);

/* Between two steps: begins and ends those that are due, and tells the schedule. */
void bw_stalls_update(void);

/* When bw_stalls_update must be called next, by the time and by the clock. All ones mean never. */
uint64_t bw_stalls_next_time(void);
uint64_t bw_stalls_next_ns(void);

/* How long the latest of the CPUs that wait has done so, or 0. */
uint64_t bw_stalls_waited_ns(void);

/* Of BwStalled. */
const GArray *bw_stalls_done(void);
