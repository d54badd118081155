/*
 * How long the main loop waits for an exit of the guest's own before it forces one. A forced mark
 * must hash each page written since the last, and the wait delays an interrupt or a DMA.
 */
#pragma once

/* On the vCPU's thread. */
void bw_grace_note_exits(unsigned count);
void bw_grace_note_mark(bool forced);

/* For the main loop. It is 0 if waiting seems useless. */
unsigned bw_grace_ms(void);
