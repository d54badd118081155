/* Moves the machine through time. Every step that it replays is checked against the landmarks. */
#pragma once

#include "engine/debug/stops.h"

void bw_player_open(const char *path);

/* Costs one restore and at most one interval's replay. It leaves snapshots on the way. */
void bw_player_seek(uint64_t time);

/* Replays up to a time, or to the first hit if stops are armed. It leaves no snapshots. */
void bw_player_advance(uint64_t time);

/* Without snapshots, every way back starts at a checkpoint. No result may depend on it. */
void bw_player_keep_snapshots(bool keep);
bool bw_player_keeps_snapshots(void);

/* Replays one interval from its checkpoint, and reads all that the file holds about it. */
void bw_player_verify(uint32_t interval);

/* After a failure: the next seek must not start from the machine's state. */
void bw_player_distrust_state(void);
