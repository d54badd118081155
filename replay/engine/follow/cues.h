/*
 * The follower's driver. It answers the CPU from the cues, which are an interval's untimed events,
 * in their order, and writes each down with the time at which the CPU asked for it.
 */
#pragma once

#include "engine/driver.h"

/* How far the follower has come. */
typedef struct BwCuePosition {
    unsigned cues_taken, events_timed;
    uint32_t cr8;
} BwCuePosition;

void bw_cues_load(uint32_t interval);
BwCuePosition bw_cues_position(void);
void bw_cues_rewind(BwCuePosition position);

/* The cue that is `ahead` of the next one, or NULL. */
const BwEvent *bw_cue(unsigned ahead);

/* How many MMU writes come before the next cue of another kind. */
unsigned bw_cues_leading_writes(void);

/* The next cue, a mark, has been found. */
void bw_cues_pass_mark(void);

/* Makes one step of the next `count` cues. */
void bw_cues_play_step(unsigned count);

/* The events timed so far, as BwEvent. */
GArray *bw_cues_timed(void);

/* The CPU asks for an event, but a mark is next. This does not return. */
typedef void BwOverrun(const BwEvent *made);

/* For the driver. */
void bw_cues_input(BwEvent *event, BwOverrun *overrun);
void bw_cues_output(const BwEvent *event, BwOverrun *overrun);
void bw_cues_mmu_write(const BwEvent *wanted, uintptr_t ra);
