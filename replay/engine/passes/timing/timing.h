/*
 * The timing pass replays one interval of a recording made under KVM from its untimed log, and so
 * gives each event its time. It needs no other interval: it counts from 0 at the checkpoint.
 *
 * Where it loses the recording, the timed log ends with a divergence, at which every replay stops.
 */
#pragma once

/* It appends what bw_report_interval does. */
void bw_time_interval(uint32_t interval, uint64_t waypoint_steps, GByteArray *out);
