/*
 * Keeps the machine's card, in machine/memory/card.h, in step with QEMU's first graphics card.
 * QEMU's has the registers and feeds the live display. Both use the same video memory.
 */
#pragma once

#include "engine/machine/memory/card.h"

/* Before the recorder takes stock of RAM: adds the page for the card's state, if there is a card.
 */
void bw_graphics_find_card(void);
/* Afterwards. */
void bw_graphics_start(void);

/* Tells the live display of a write through the VGA's window. */
void bw_graphics_redraw(const BwScreenChange *change);

/* Before QEMU's devices run: gives its card the latches as the CPU has left them. */
void bw_graphics_hand_over(void);

/* After they have run: updates the state, and returns how many bytes from `*at` on have changed. */
size_t bw_graphics_take_changes(size_t *at);
/* Whether an access since then may have changed the card. The main loop can change it unseen. */
bool bw_graphics_was_reached(void);
