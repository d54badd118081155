/*
 * Single steps as a person at a debugger means them: from one instruction to the next in the same
 * code, over any interrupt or fault whose handler returns, and over DMA. An instruction that
 * faults and is tried again counts once.
 *
 * A handler has returned when it is back on the stack that it interrupted. One that does not
 * return is entered. Breakpoints and watchpoints hit in a handler as anywhere else.
 */
#pragma once

#include "engine/debug/stops.h"

BwHit bw_step_over_forwards(void);
BwHit bw_step_over_backwards(void);
