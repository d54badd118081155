/*
 * The vCPU's thread stops for each turn of the main loop, which mostly takes less time than it does
 * to wake a thread. So while the two are on different cores, each spins briefly before it sleeps.
 * All of these are called without the BQL, unless they say otherwise.
 */
#pragma once

void bw_handover_init(void);

/* With the BQL: the vCPU is about to run the guest. */
void bw_handover_enter_guest(void);
/* It has stopped. This returns when `*parked` is false, or when that takes too long. */
void bw_handover_leave_guest(const bool *parked);

/* The main loop waits until the vCPU has stopped. */
void bw_handover_wait(void);
