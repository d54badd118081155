/*
 * The timing pass replays one interval of a recording made under KVM from its untimed log, and so
 * gives each event its time. It needs no other interval: it counts from 0 at the checkpoint.
 *
 * Where it loses the recording, the timed log ends with a divergence, at which every replay stops.
 */
#pragma once

/* `patched` counts bytes, and `diverged` is 0 or 1. */
typedef struct BwTiming {
    uint64_t steps, events, patched, diverged;
    /* How many of each follow. */
    uint64_t console_rows, roots, waypoints;
} BwTiming;

typedef struct BwConsoleRow {
    uint64_t time, byte;
} BwConsoleRow;

typedef struct BwRootRow {
    uint64_t address, paging, exit_page;
} BwRootRow;

/*
 * Appends to `out` a BwTiming, the BwConsoleRow rows, and a BwRootRow for each root that was seen.
 * Sections follow: the packed summary, which is empty if the interval diverged, the packed log, and
 * those of the waypoints.
 */
void bw_time_interval(uint32_t interval, uint64_t waypoint_steps, GByteArray *out);
