#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/passes/stale/stacks.h"
#include "engine/passes/stale/threads.h"
#include "engine/passes/stale/uses.h"
#include "engine/play/timed_events.h"

/* Stack pointers of two threads are further apart than this, unless a stack is nearly full. */
#define SAME_STACK 1024
/* An entry from user mode pushes less than this, and a parked thread has more on its stack. */
#define ENTRY_FRAME 48
/* The ways to wait in a thread's main loop differ by less than this in their depth. */
#define SAME_DEPTH 256
/* Code that has a flush to make, and is not interrupted, makes it in far fewer steps. */
#define STEPS_TO_FLUSH 1000000

static GPtrArray *all, *parked;
static BwThread *running;
/* It has moved to the entry stack, as Linux does on its way to user mode. */
static BwThread *leaving;
/* It was parked by the last load of the stack pointer, which may have loaded the user's. */
static BwThread *just_parked;

/* As the last change of stacks or privilege left them. */
static uint64_t stack, entry_stack;
static bool in_user_mode, on_entry_stack;

static uint64_t next_own_step, last_halt, last_in_user_mode;

static uint64_t distance(uint64_t one, uint64_t other)
{
    return MAX(one, other) - MIN(one, other);
}

static bool is_at_top_of(uint64_t top, uint64_t pointer)
{
    return top && top - pointer <= ENTRY_FRAME;
}

static void take_stock(void)
{
    BwContext now = bw_context();

    stack = now.stack;
    entry_stack = bw_entry_stack();
    in_user_mode = (bw_env->hflags & HF_CPL_MASK) == 3;
}

void bw_threads_free(void)
{
    g_clear_pointer(&all, g_ptr_array_unref);
    g_clear_pointer(&parked, g_ptr_array_unref);
}

void bw_threads_start(void)
{
    all = all ?: g_ptr_array_new_with_free_func(g_free);
    parked = parked ?: g_ptr_array_new();
    g_ptr_array_set_size(parked, 0);
    running = leaving = just_parked = NULL;
    on_entry_stack = false;
    last_halt = last_in_user_mode = 0;
    next_own_step = bw_timed_next_own_step();
    take_stock();
}

BwThread *bw_thread_adopt(uint64_t time)
{
    BwThread *thread = running;

    if (!thread) {
        thread = g_new(BwThread, 1);
        *thread = (BwThread){.finished = in_user_mode ? time : BW_NEVER,
                             .first_seen = time,
                             .entry_stack = entry_stack,
                             .owns_entry_stack = on_entry_stack};
        g_ptr_array_add(all, thread);
        running = in_user_mode ? NULL : thread;
    }
    return thread;
}

BwThread *bw_running_thread(void)
{
    return running;
}

static void park(uint64_t at, bool is_interrupted)
{
    just_parked = is_interrupted ? NULL : running;
    if (running) {
        running->parked_stack = at;
        running->parked_time = bw_now();
        running->is_interrupted = is_interrupted;
        running->highest_parked_stack = MAX(running->highest_parked_stack, at);
        g_ptr_array_add(parked, running);
        running = NULL;
    }
}

/* Only an IRET to the very place ends an interrupt, since a handler may run on the same stack. */
static BwThread *take_parked_at(uint64_t to, bool interrupted)
{
    for (unsigned i = 0; i < parked->len; i++) {
        BwThread *thread = parked->pdata[i];

        if (thread->is_interrupted == interrupted &&
            distance(thread->parked_stack, to) <= (interrupted ? 0 : SAME_STACK)) {
            return g_ptr_array_remove_index_fast(parked, i);
        }
    }
    return NULL;
}

static void move_in_kernel(uint64_t from, bool by_iret)
{
    BwThread *resumed = by_iret ? take_parked_at(stack, true) : NULL;

    if (!resumed && distance(from, stack) <= SAME_STACK) {
        return;
    }
    resumed = resumed ?: take_parked_at(stack, false);
    if (running && !resumed && is_at_top_of(running->entry_stack, stack)) {
        leaving = running;
    } else if (resumed || !on_entry_stack) {
        leaving = NULL;
    }
    park(from, false);
    on_entry_stack = is_at_top_of(entry_stack, stack);
    running = resumed;
    if (resumed) {
        resumed->is_interrupted = false;
        resumed->entry_stack = entry_stack;
    }
}

static void return_to_user_mode(bool keeps_stack)
{
    BwThread *returning = running ?: leaving ?: keeps_stack ? just_parked : NULL;

    park(stack, false);
    for (unsigned i = parked->len; i--;) {
        BwThread *thread = parked->pdata[i];

        /* The next entry will overwrite the frames of a thread on the entry stack. */
        if (thread == returning ||
            (thread->owns_entry_stack && thread->entry_stack == entry_stack)) {
            thread->finished = bw_now() - 1;
            g_ptr_array_remove_index_fast(parked, i);
        }
    }
    leaving = just_parked = NULL;
}

static void track_step(uint64_t from, bool by_iret, bool by_interrupt)
{
    bool was_in_user_mode = in_user_mode;
    uint64_t loaded_last = stack;

    take_stock();
    if (in_user_mode) {
        last_in_user_mode = bw_now();
        return_to_user_mode(stack == loaded_last);
    } else if (was_in_user_mode) {
        on_entry_stack = is_at_top_of(entry_stack, stack);
    } else if (by_interrupt) {
        park(from, true);
        on_entry_stack &= distance(from, stack) <= SAME_STACK;
    } else {
        move_in_kernel(from, by_iret);
    }
}

bool bw_threads_after_step(void (*settle)(uint64_t time))
{
    uint64_t step = bw_now() - 1;
    bool is_delivery = bw_vcpu->last_delivery.time == step, is_own_step = next_own_step == step;
    unsigned were_parked = parked->len;
    const BwThread *was_running;

    next_own_step = bw_timed_next_own_step();
    last_halt = bw_cpu->halted ? step : last_halt;
    if (!is_delivery && bw_last_stack_load.time != step) {
        return false;
    }
    settle(bw_now());
    was_running = running;
    if (is_delivery) {
        track_step(bw_vcpu->last_delivery.context.stack, false, is_own_step);
    } else {
        track_step(bw_last_stack_load.from, bw_last_stack_load.is_iret, false);
    }
    return running != was_running || parked->len != were_parked;
}

bool bw_thread_rests_at(const BwThread *thread, uint64_t at)
{
    return at + SAME_DEPTH >= thread->highest_parked_stack;
}

bool bw_thread_may_be_cut_off(const BwThread *thread, uint64_t time)
{
    /* A CPU idles only when no thread is ready to run. */
    if (last_halt > (thread == running ? time : thread->parked_time)) {
        return false;
    }
    return last_in_user_mode > thread->first_seen || bw_now() - time < STEPS_TO_FLUSH ||
           (thread->is_interrupted && thread->parked_time < time);
}
