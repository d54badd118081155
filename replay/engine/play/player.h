/* Moves the machine through time. Every step that it replays is checked against the landmarks. */
#pragma once

#include "engine/machine/observer.h"

void bw_player_open(const char *path);

/* Costs one restore and the replay of at most one leg. It leaves snapshots on the way. */
void bw_player_seek(uint64_t time);

/* Replays up to a time, or until the observer is done. It leaves no snapshots. */
void bw_player_advance(uint64_t time);
/* It also returns soon after `pause`, at a time for which it need not translate a shorter block. */
void bw_player_advance_or_pause(uint64_t time, uint64_t pause);
/* The same as bw_player_advance within one interval, with no look at the checkpoint that ends it.
 */
void bw_player_advance_in_interval(uint64_t time);
/* Like bw_player_advance with this observer, which is removed afterwards. Every pass replays in
 * this way. */
void bw_player_observe(const BwObserver *observer, uint64_t until);

/* Without snapshots and waypoints, every way back starts at a checkpoint. No result may depend on
 * it. */
void bw_player_keep_snapshots(bool keep);
bool bw_player_keeps_snapshots(void);

/* Replays one interval from its checkpoint, and reads all that the file holds about it. */
void bw_player_verify(uint32_t interval);

/* How many steps it has replayed in all. */
uint64_t bw_player_steps_replayed(void);

/* After a failure: the next seek must not start from the machine's state. */
void bw_player_distrust_state(void);
/* The same before the machine does what was not recorded. The snapshots stay. */
void bw_player_leave_recording(void);
