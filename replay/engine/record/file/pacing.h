/*
 * Decides when an interval ends. A checkpoint is due at a regular pace, so that seeks are short,
 * but it is put off while it would take more than a fixed share of the time.
 */
#pragma once

/* What the current interval has gathered. */
typedef struct BwProgress {
    int64_t running_ns, wall_ns;
    uint64_t log_bytes, events;
} BwProgress;

/* A checkpoint's work, counted in pages, and what the guest has paid for it in advance. */
typedef struct BwWork {
    uint64_t pages, charged_pages;
    int64_t charged_ns;
} BwWork;

void bw_pacing_start(void);

bool bw_pacing_is_due(const BwProgress *progress, bool is_idle);
bool bw_pacing_can_afford(const BwProgress *progress);
/* Whether the interval nears a limit of the format, and must end at any cost. */
bool bw_pacing_is_full(const BwProgress *progress);

/* Ends the interval. */
BwWork bw_pacing_take_work(int64_t wall_ns);

/* The work that has been taken, and is not done yet. */
uint64_t bw_pacing_backlog(void);

/* The guest has stood still, since a checkpoint's saved pages fill their cache. */
void bw_pacing_note_wait(int64_t ns);

/* The writer's thread times each checkpoint, and stops that clock for its other work. */
void bw_pacing_start_clock(void);
void bw_pacing_stop_clock(void);
void bw_pacing_note_done(const BwWork *work);
