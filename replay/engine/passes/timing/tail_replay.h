/* Replays the tail of a killed recorder, to make the rows and the checkpoint that it lacks. */
#pragma once

#include "engine/play/file/tail.h"

/*
 * Appends the tail's `elapsed_ns` in 64 bits, and then what bw_report_interval does. The machine is
 * left at the tail's end, where only the functions of cuts.h may look at it.
 */
void bw_replay_tail(uint64_t waypoint_steps, GByteArray *out);

/* The replay has diverged unless the CPUs are as the tail says. */
void bw_reach_end_of_tail(const BwTail *tail);
