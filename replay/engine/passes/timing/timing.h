/*
 * The timing pass replays one interval of a recording made under KVM from its untimed log, and so
 * gives each event its time. It needs no other interval: it counts from 0 at the checkpoint.
 *
 * Where it loses the recording, the timed log ends with a divergence, at which every replay stops.
 */
#pragma once

/*
 * Appends to `out`, as 64-bit numbers: the interval's steps, its events, its patched bytes, 1 if it
 * diverged, the numbers of console rows and of roots seen, and the summary's size. Then come those
 * rows, time and byte; the roots seen, each as address, paging and exit page; the packed summary,
 * unless it diverged; and the packed log.
 */
void bw_time_interval(uint32_t interval, GByteArray *out);
