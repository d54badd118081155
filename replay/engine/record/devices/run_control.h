/*
 * Lets a debugger's stub pause the recorded guest, and run it just as far as the debugger needs.
 * The debugger itself works on a replay, so a pause that comes too early or too late is harmless.
 * It is for the software recorder only.
 *
 * The stub sends orders as packets of 64-bit words. pyext/recorder/run_control.py lists them. Each
 * one that ends in a pause is answered with two words: the time of a checkpoint at that pause, and
 * whether the order caused it.
 */
#pragma once

/* Does nothing unless the environment names a socket. */
void bw_run_control_start(void);

/* For the main loop, after all of its changes to the machine have been logged. */
void bw_run_control_answer(void);

/* The rest is for the vCPU's thread, between two steps. */
void bw_run_control_arm(void);
bool bw_run_control_is_pausing(void);
/* Whether the running CPU is to make one step, after which the guest is to be paused. */
bool bw_run_control_is_stepping(void);
void bw_run_control_pause(void);
