/*
 * Gathers the current interval, and ends it with a checkpoint. Only the thread that has the
 * machine may call it: the vCPU's, or the main loop's while the vCPU is parked.
 */
#pragma once

#include "engine/format/event.h"

typedef struct BwCheckpointHooks {
    /* It is asked at each tick once a checkpoint is due, and may put that off for a moment. */
    bool (*is_ready)(void);
    void (*prepare)(void);
} BwCheckpointHooks;

/* `most_steps` bounds an interval, unless it is 0. The hooks may be NULL. */
void bw_log_prepare(uint64_t most_steps, const BwCheckpointHooks *hooks);

/* Between two steps: makes this time 0, and takes its checkpoint. Until then nothing is kept. */
void bw_log_begin(void);
void bw_log_begin_after_step(void);
bool bw_log_has_begun(void);

void bw_log_add(const BwEvent *event);

/* Notes the root in CR3, and the code that runs under it. */
void bw_log_note_root(void);

/* The time that the current interval must not run past. */
uint64_t bw_log_limit(void);

/* Between two steps: counts time that the guest ran, and takes a checkpoint if one is due. */
void bw_log_tick(int64_t ran_ns);

/* Takes a checkpoint, unless there is one at this time. */
void bw_log_checkpoint(void);
