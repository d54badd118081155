/* The execution loop, which makes the steps that clock.h counts. */
#pragma once

#include "engine/format/event.h"
#include "engine/machine/clock.h"

/* Between two steps: makes this the running CPU. The time stays as it is. */
void bw_switch_to(BwVcpu *vcpu);

/*
 * Runs instructions, and returns between two steps: at `limit`, at a breakpoint, in HLT, when
 * attention is requested, when an interrupt can be taken, and after 65,535 steps at the latest.
 */
void bw_run(uint64_t limit);
/* The same, but it also returns at the end of a block, within TCG_MAX_INSNS of `steps`. */
void bw_run_about(uint16_t steps, uint64_t limit);
/* Runs one instruction at most, even if an interrupt can be taken. */
void bw_run_one(void);

/* Delivers an interrupt, an NMI or a trap, as one step. */
void bw_deliver(const BwEvent *event);

/* Releases what QEMU may hold when a longjmp leaves it. */
void bw_clean_up_after_jump(void);
