/*
 * The player's driver: answers the CPU from the log of one interval, and fails as a divergence
 * when the CPU asks for anything but the next event, at its time and with its landmark.
 */
#pragma once

#include "engine/machine/driver.h"

extern const BwDriver bw_replay_driver;

/* Goes to an interval's nth event. The log is read when it is first needed. */
void bw_timed_move(uint32_t interval, size_t position);
size_t bw_timed_position(void);
/* Where a replay that stands at this time is in the log of its interval. */
size_t bw_timed_position_at(uint64_t time);

/* The time of the next event that is a step of its own, or else the interval's end. */
uint64_t bw_timed_next_own_step(void);
/* The same, but past the horizon it may give an earlier time, which is past the horizon too. */
uint64_t bw_timed_own_step_until(uint64_t horizon);

/* Plays that step, which must be due now. */
void bw_timed_play_own_step(void);

/* Plays the patches of the last step, and fails if any other event before now was passed over. */
void bw_timed_finish_steps(void);

/* An interval's events. They are valid until another interval is read. */
const BwEvent *bw_timed_events(uint32_t interval, size_t *count);

/* Fails unless the console table agrees with the interval's events. */
void bw_timed_audit_console(uint32_t interval);
