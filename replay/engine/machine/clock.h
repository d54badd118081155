/*
 * The machine's time, which counts steps. A step is an instruction or one iteration of a rep, with
 * its page walks and the delivery of any fault; or an interrupt; or a change from outside; or a
 * switch to another CPU.
 *
 * The running CPU is granted a budget of steps. Generated code charges a whole block to that budget
 * when it enters the block, as under -icount. Whatever leaves a block early gives the rest back, so
 * the count is exact wherever the blocks happen to end.
 */
#pragma once

#include "engine/machine/vcpu.h"

/* The exception_index with which a CPU leaves generated code without making a step. */
#define BW_BETWEEN_STEPS EXCP_DEBUG

typedef struct BwPosition {
    uint64_t time;
    uint64_t rip;
} BwPosition;

/* The machine's time when the budget will be spent. Only the functions here may change it. */
extern uint64_t bw_deadline;

static inline uint32_t bw_budget_left(void)
{
    /* Generated code stores 32 bits, and a wider load would wait for that store to retire. */
    return bw_cpu->icount_budget;
}

/* The time, when the CPU is between two steps. A trace asks at each access. */
static inline uint64_t bw_now(void)
{
    return bw_deadline - bw_budget_left();
}

/* Moves the time by steps that generated code did not charge, such as an interrupt's delivery. */
static inline void bw_count_steps(int steps)
{
    bw_deadline += steps;
}

/* Replaces the running CPU's budget. The time stays as it is. */
void bw_grant_budget(uint64_t steps);
/* Sets the time. The running CPU loses its budget, and any step that it has begun. */
void bw_set_now(uint64_t time);

/* The step in progress. `ra` may be 0 in a block's last instruction, and outside blocks. */
BwPosition bw_position(uintptr_t ra);

/* The linear address of an instruction pointer. */
uint64_t bw_linear(uint64_t rip);

BwContext bw_context(void);

/* While attention is requested, generated code returns to bw_run's caller at its next block. */
void bw_request_attention(void);
void bw_clear_attention(void);

static inline bool bw_attention_requested(void)
{
    return qatomic_read(&bw_cpu->neg.icount_decr.u16.high);
}

/*
 * Makes bw_run return right after the current step. In the middle of a block this does not
 * return, but starts the instruction again in a block of its own: call it before any side effect.
 */
void bw_stop_after_step(uintptr_t ra);

/* Leaves generated code before the instruction at `ra`, or, with 0, between two blocks. */
G_NORETURN void bw_leave_before_step(uintptr_t ra);
