/* Moves the machine through time. Every step that it replays is checked against the landmarks. */
#pragma once

#include "engine/play/stops.h"

void bw_player_open(const char *path);

/* Costs one restore and at most one interval's replay. It leaves snapshots on the way. */
void bw_player_seek(uint64_t time);

/* Replays up to a time, or to the first hit if stops are armed. It leaves no snapshots. */
void bw_player_advance(uint64_t time);

/*
 * Runs towards `limit`, forwards or backwards, until a hit or an interruption. It stops before a
 * breakpoint's instruction. At a watchpoint it stops after the step when going forwards, and
 * before it when going backwards. A breakpoint at the starting time does not count.
 */
BwHit bw_player_run(uint64_t limit);

/*
 * One part of a longer run, which may begin anywhere. A breakpoint at `from` counts if it goes
 * forwards and `from` is not the run's own start. The hit's time is where the run would stop, and
 * the machine is left anywhere.
 */
BwHit bw_player_search(uint64_t from, uint64_t limit, bool from_counts);

/* Appends the first `most` parts of a run that can hold a hit, each as two 64-bit times. */
void bw_player_list_candidates(uint64_t from, uint64_t limit, uint64_t most, GByteArray *out);

/* Without snapshots, every way back starts at a checkpoint. No result may depend on it. */
void bw_player_keep_snapshots(bool keep);

/* Replays one interval from its checkpoint, and reads all that the file holds about it. */
void bw_player_verify(uint32_t interval);

/* After a failure: the next seek must not start from the machine's state. */
void bw_player_distrust_state(void);
