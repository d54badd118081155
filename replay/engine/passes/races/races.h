/*
 * Finds races: two accesses by different CPUs to the same bytes, one a write and not both locked,
 * where the second CPU had learned nothing of what the first did from that access on. So the first
 * could have been parked at its access until the second came to its own.
 */
#pragma once

/*
 * Replays from now up to a time, and appends a BwRaceRow for the pairs that end at `start` or
 * later. `stalls` has the times, in order, at which the running CPU was held until its next switch.
 */
void bw_find_races(uint64_t start, uint64_t until, const uint64_t *stalls, size_t stall_count,
                   GByteArray *out);
