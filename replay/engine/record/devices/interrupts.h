/* Takes interrupts from the board's controllers. */
#pragma once

#include "engine/format/event.h"

/*
 * Between two steps: accepts the interrupt that the CPU would take now, if there is one. Requests
 * in `held_back` are left waiting. An INIT is carried out at once.
 */
bool bw_accept_interrupt(BwEvent *event, int held_back);
