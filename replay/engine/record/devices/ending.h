/* Keeps track of why the machine stops. pyext/recorder/ending.py draws the conclusions. */
#pragma once

void bw_ending_start(void);

/* Stops the machine on the recorder's own behalf, even under -no-shutdown. */
void bw_ending_request(void);

/* To QEMU, a triple fault is a reset like any other. */
void bw_ending_note_triple_fault(void);

/* "power-off", "reboot", "triple-fault", "panic", "signal", "quit", or "requested". */
const char *bw_ending_cause(void);
