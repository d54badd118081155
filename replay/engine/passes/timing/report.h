/* The rows of an interval that a replay has made, as a reply. Their times count from its start. */
#pragma once

#include "engine/format/event.h"
#include "engine/format/summary.h"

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

typedef struct BwFindings {
    const BwEvent *events;
    size_t event_count;
    uint64_t start, steps;
    GHashTable *roots_seen;
    /* NULL if the interval diverged. */
    BwSummary (*take_summary)(void);
} BwFindings;

/*
 * Appends to `out` a BwTiming, the BwConsoleRow rows, and a BwRootRow for each root that was seen.
 * Sections follow: the packed summary, which may be empty, the packed log, and those of the
 * waypoints. It stops the gathering of the summary.
 */
void bw_report_interval(const BwFindings *found, GByteArray *out);
