/*
 * Sees the guest send interrupts to other CPUs. A replay has no APIC, so it goes by the writes to
 * the command register, and a logical destination counts as every CPU that may have been meant.
 */
#pragma once

#include "engine/machine/vcpu.h"

/* Forgets what was sent. The machine is between steps. */
void bw_ipis_start(void);

/* The other CPUs that this write to a device may interrupt, with a bit for each. */
unsigned bw_ipis_note_output(const BwEvent *write);

/* Call it whenever bw_run returns. */
void bw_ipis_after_step(void);

/* Whether the CPU has taken no interrupt since it was last sent one. */
bool bw_ipi_is_pending(unsigned cpu);

/*
 * Whether one was sent since this time, or is pending on a CPU that is not halted, or came from
 * another CPU only a few rounds of turns ago.
 */
bool bw_ipis_were_under_way(uint64_t since);
