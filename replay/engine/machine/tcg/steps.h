/*
 * The clock and the execution loop. Time counts steps: an instruction or one iteration of a rep,
 * with its page walks and the delivery of any fault; an interrupt; or a change from outside.
 *
 * Generated code charges a block to a budget, as under -icount, when it enters it. Whatever leaves
 * a block early gives the rest back, so the count is exact wherever the blocks happen to end.
 */
#pragma once

#include "engine/format/event.h"

typedef struct BwPosition {
    uint64_t time;
    uint64_t rip;
} BwPosition;

/* What a handler that returns gives back to the code that it interrupted. */
typedef struct BwContext {
    uint64_t stack;
    uint64_t cs;
    /* The address space, in user mode only: a kernel thread borrows any. */
    uint64_t root;
} BwContext;

/* The delivery of an interrupt, a fault, a trap or an INT n. */
typedef struct BwDelivery {
    uint64_t time;
    uint64_t rip;
    BwContext context;
} BwDelivery;

/* The one that ran last. */
extern BwDelivery bw_last_delivery;

BwContext bw_context(void);

/* The time at which the budget runs out. */
extern uint64_t bw_budget_end;

/* The time, when the CPU is between two steps. A trace asks at each access. */
static inline uint64_t bw_now(void)
{
    /* Generated code stores 32 bits, and a wider load would wait for that store to retire. */
    return bw_budget_end - (uint32_t)bw_cpu->icount_budget;
}

void bw_set_now(uint64_t time);

/* The step in progress. `ra` may be 0 in a block's last instruction, and outside blocks. */
BwPosition bw_position(uintptr_t ra);

/* The linear address of an instruction pointer. */
uint64_t bw_linear(uint64_t rip);

/*
 * Runs instructions, and returns between two steps: at `limit`, at a breakpoint, in HLT, when
 * attention is requested, when an interrupt can be taken, and after 65,535 steps at the latest.
 */
void bw_run(uint64_t limit);

/* Delivers an interrupt, an NMI or a trap, as one step. */
void bw_deliver(const BwEvent *event);

void bw_request_attention(void);
void bw_clear_attention(void);

/*
 * Makes bw_run return right after the current step. In the middle of a block this does not
 * return, but starts the instruction again in a block of its own: call it before any side effect.
 */
void bw_stop_after_step(uintptr_t ra);

/* Leaves generated code before the instruction at `ra`, or, with 0, between two blocks. */
G_NORETURN void bw_leave_before_step(uintptr_t ra);

/* Releases what QEMU may hold when a longjmp leaves it. */
void bw_clean_up_after_jump(void);
