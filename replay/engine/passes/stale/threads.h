/*
 * Tracks the code that stored to a page table, until it has evidently finished. That code is known
 * by its kernel stack: it is parked when the CPU leaves that stack or takes an interrupt, and it
 * runs again when any CPU comes to that stack.
 */
#pragma once

#include "engine/machine/vcpu.h"

typedef struct BwThread {
    /* When it returned to user mode, or BW_NEVER. */
    uint64_t finished;
    /* The CPU that runs it, or that last did, and how many steps it has made on all of them. */
    unsigned cpu;
    uint64_t steps;
    /* Where and since when it is parked, and the frame of that place. */
    uint64_t parked_stack, parked_time, parked_frame;
    bool is_interrupted;

    uint64_t first_seen, highest_parked_stack;
    /*
     * The stack for entries from user mode when it last began to run, and whether that is its own.
     */
    uint64_t entry_stack;
    bool owns_entry_stack;
} BwThread;

/* Forgets the threads, which stay allocated until bw_threads_free. The machine is between steps. */
void bw_threads_start(void);
void bw_threads_free(void);

/*
 * Call it whenever bw_run returns, with bw_stack_probes in the code. If the step may have changed
 * who runs, it first calls `settle`, for which bw_thread_adopt still speaks of the steps before. It
 * returns whether a thread was parked, resumed or finished.
 */
bool bw_threads_after_step(void (*settle)(uint64_t time));

/* The thread on the running CPU, which is tracked from here on. In user mode it is finished at
 * once. */
BwThread *bw_thread_adopt(uint64_t time);

/* NULL if the code that runs now is not tracked. */
BwThread *bw_running_thread(void);

/* Its `steps` at a time since bw_run last returned. */
uint64_t bw_running_thread_steps(uint64_t time);

bool bw_thread_is_parked(const BwThread *thread);
bool bw_threads_have_seen_user_mode(void);

/*
 * Whether a thread that is parked at this stack pointer is as far out of its calls as it ever is.
 */
bool bw_thread_rests_at(const BwThread *thread, uint64_t stack);

/* Whether the recording's end may have come before the thread had its turn after `time`. */
bool bw_thread_may_be_cut_off(const BwThread *thread, uint64_t time);
