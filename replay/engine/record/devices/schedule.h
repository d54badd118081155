/*
 * Decides which CPU runs. They take turns in the order of their numbers, and a halted one with
 * nothing to wake it is passed over. A turn ends after some 20,000 steps, in a spin loop with
 * PAUSE, in HLT, and when it has sent another CPU an interrupt. A replay just follows the log.
 * Under KVM, kvm/turns.h measures a turn by the clock, and PAUSE is not seen.
 */
#pragma once

#include "engine/machine/vcpu.h"

bool bw_schedule_any_can_run(void);
bool bw_schedule_another_can_run(void);

/* Has the turn end at the next choice, as an interrupt to another CPU does. */
void bw_schedule_end_turn(void);
bool bw_schedule_turn_must_end(void);

/* Between two steps: switches if the turn is over. False if the running CPU has nothing to do. */
bool bw_schedule_choose(void);

/* Runs instructions of the current turn, as bw_run does. */
void bw_schedule_run(uint64_t limit);

/* After the running CPU has reached a device, which may have interrupted another. */
void bw_schedule_note_interrupts(void);

/* Begins a turn of another CPU, in a step of its own. */
void bw_schedule_switch(BwVcpu *to);

/* For a hunt: begins anew, with seeded turns of at least this many steps. */
void bw_schedule_restart(uint32_t seed, uint32_t shortest);

/* The CPUs with these bits get no turn, though they have work. */
void bw_schedule_hold(uint32_t cpus);
