/*
 * Single steps as a person at a debugger means them: from one instruction to the next in the same
 * code, over any interrupt or fault whose handler returns, and over DMA. An instruction that
 * faults and is tried again counts once.
 *
 * A handler has returned when it is back on the stack that it interrupted. One that does not
 * return is entered. Breakpoints and watchpoints hit in a handler as anywhere else.
 *
 * A step is one CPU's. It passes over the others' turns, in which triggers hit too, and ends where
 * that CPU is the running one, or else at the edge of the recording. If the interrupted task goes
 * on on another CPU, the handler has not returned. But with BW_ANY_CPU, the step starts on the
 * running CPU, and follows the task.
 */
#pragma once

#include "engine/debug/stops.h"

/* Which handlers a step enters. The numbers are those of the protocol. */
enum { BW_ENTERING_NOTHING, BW_ENTERING_EVERYTHING, BW_ENTERING_EXCEPTIONS };

/* With `enters_exceptions`, it enters the handler of an instruction's own fault, trap or INT. */
BwHit bw_step_over_forwards(uint64_t chosen, bool enters_exceptions);
BwHit bw_step_over_backwards(uint64_t chosen);

/* Goes to just before a CPU's next step or its previous one, whatever that is, other than a switch.
 */
BwHit bw_step_into_forwards(uint64_t chosen);
BwHit bw_step_into_backwards(uint64_t chosen);
