/* Runs the replay, forwards or backwards, until a breakpoint or a watchpoint is hit. */
#pragma once

#include "engine/debug/stops.h"

/* A long run asks this function now and then whether to end early. */
void bw_run_poll_with(bool (*interrupted)(void));

/*
 * Runs towards `limit`, forwards or backwards, until a hit or an interruption. It stops before a
 * breakpoint's instruction. At a watchpoint it stops after the step when going forwards, and
 * before it when going backwards. A breakpoint at the starting time does not count.
 */
BwHit bw_run_to_stop(uint64_t limit);

/* The same, but it replays only the legs that can hold a hit, and the last one. */
BwHit bw_skip_to_stop(uint64_t limit);

/*
 * One part of a longer run, which may begin anywhere. A breakpoint at `from` counts if it goes
 * forwards and `from` is not the run's own start. The hit's time is where the run would stop, and
 * the machine is left anywhere.
 */
BwHit bw_find_stop(uint64_t from, uint64_t limit, bool from_counts);

/* Appends the first `most` parts of a run that can hold a hit, each as a BwSpan. */
void bw_list_stop_candidates(uint64_t from, uint64_t limit, uint64_t most, GByteArray *out);
