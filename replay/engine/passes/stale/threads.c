#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/mmu/walk.h"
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

#define HERE (cpus[bw_vcpu->number])

typedef struct Cpu {
    BwThread *running;
    /* It has moved to the entry stack, as Linux does on its way to user mode. */
    BwThread *leaving;
    /* It was parked by the last load of the stack pointer, which may have loaded the user's. */
    BwThread *just_parked;

    /* As the last change of stacks or privilege left them. */
    uint64_t stack, entry_stack;
    bool in_user_mode, on_entry_stack;

    uint64_t last_halt;
} Cpu;

static Cpu cpus[BW_MOST_CPUS];
static GPtrArray *all, *parked;
static uint64_t next_own_step, last_in_user_mode, counted_until;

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

    HERE.stack = now.stack;
    HERE.entry_stack = bw_entry_stack();
    HERE.in_user_mode = (bw_env->hflags & HF_CPL_MASK) == 3;
    last_in_user_mode = HERE.in_user_mode ? bw_now() : last_in_user_mode;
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
    memset(cpus, 0, sizeof(cpus));
    last_in_user_mode = 0;
    counted_until = bw_now();
    next_own_step = bw_timed_next_own_step();
    BW_FOR_EACH_CPU {
        take_stock();
    }
}

BwThread *bw_thread_adopt(uint64_t time)
{
    BwThread *thread = HERE.running;

    if (!thread) {
        thread = g_new(BwThread, 1);
        *thread = (BwThread){.finished = HERE.in_user_mode ? time : BW_NEVER,
                             .cpu = bw_vcpu->number,
                             .first_seen = time,
                             .entry_stack = HERE.entry_stack,
                             .owns_entry_stack = HERE.on_entry_stack};
        g_ptr_array_add(all, thread);
        HERE.running = HERE.in_user_mode ? NULL : thread;
    }
    return thread;
}

BwThread *bw_running_thread(void)
{
    return HERE.running;
}

uint64_t bw_running_thread_steps(uint64_t time)
{
    return HERE.running->steps + time - MAX(counted_until, HERE.running->first_seen);
}

bool bw_thread_is_parked(const BwThread *thread)
{
    return cpus[thread->cpu].running != thread;
}

bool bw_threads_have_seen_user_mode(void)
{
    return last_in_user_mode;
}

static uint64_t frame_of(uint64_t vaddr)
{
    uint64_t paddr;

    return bw_translate(vaddr, &paddr) ? BW_PAGE_OF(paddr) : BW_NO_ENTRY;
}

/* Some kernels give each CPU a stack of its own at one and the same address. */
static bool is_in_reach(const BwThread *thread)
{
    return thread->cpu == bw_vcpu->number || thread->parked_frame == BW_NO_ENTRY ||
           frame_of(thread->parked_stack) == thread->parked_frame;
}

static void park(uint64_t at, bool is_interrupted)
{
    HERE.just_parked = is_interrupted ? NULL : HERE.running;
    if (HERE.running) {
        HERE.running->parked_stack = at;
        HERE.running->parked_frame = frame_of(at);
        HERE.running->parked_time = bw_now();
        HERE.running->is_interrupted = is_interrupted;
        HERE.running->highest_parked_stack = MAX(HERE.running->highest_parked_stack, at);
        g_ptr_array_add(parked, HERE.running);
        HERE.running = NULL;
    }
}

/* Only an IRET to the very place ends an interrupt, since a handler may run on the same stack. */
static BwThread *take_parked_at(uint64_t to, bool interrupted)
{
    for (unsigned i = 0; i < parked->len; i++) {
        BwThread *thread = parked->pdata[i];

        if (thread->is_interrupted == interrupted &&
            distance(thread->parked_stack, to) <= (interrupted ? 0 : SAME_STACK) &&
            is_in_reach(thread)) {
            return g_ptr_array_remove_index_fast(parked, i);
        }
    }
    return NULL;
}

static void forget_on(Cpu *cpu, const BwThread *thread)
{
    cpu->leaving = cpu->leaving == thread ? NULL : cpu->leaving;
    cpu->just_parked = cpu->just_parked == thread ? NULL : cpu->just_parked;
}

static void move_in_kernel(uint64_t from, bool by_iret)
{
    BwThread *resumed = by_iret ? take_parked_at(HERE.stack, true) : NULL;

    if (!resumed && distance(from, HERE.stack) <= SAME_STACK) {
        return;
    }
    resumed = resumed ?: take_parked_at(HERE.stack, false);
    if (HERE.running && !resumed && is_at_top_of(HERE.running->entry_stack, HERE.stack)) {
        HERE.leaving = HERE.running;
    } else if (resumed || !HERE.on_entry_stack) {
        HERE.leaving = NULL;
    }
    park(from, false);
    HERE.on_entry_stack = is_at_top_of(HERE.entry_stack, HERE.stack);
    HERE.running = resumed;
    if (resumed) {
        if (resumed->cpu != bw_vcpu->number) {
            forget_on(&cpus[resumed->cpu], resumed);
            resumed->cpu = bw_vcpu->number;
        }
        resumed->is_interrupted = false;
        resumed->entry_stack = HERE.entry_stack;
    }
}

static void return_to_user_mode(bool keeps_stack)
{
    BwThread *returning = HERE.running ?: HERE.leaving ?: keeps_stack ? HERE.just_parked : NULL;

    park(HERE.stack, false);
    for (unsigned i = parked->len; i--;) {
        BwThread *thread = parked->pdata[i];

        /* The next entry will overwrite the frames of a thread on the entry stack. */
        if (thread == returning ||
            (thread->owns_entry_stack && thread->entry_stack == HERE.entry_stack &&
             is_in_reach(thread))) {
            thread->finished = bw_now() - 1;
            g_ptr_array_remove_index_fast(parked, i);
        }
    }
    HERE.leaving = HERE.just_parked = NULL;
}

static void track_step(uint64_t from, bool by_iret, bool by_interrupt)
{
    bool was_in_user_mode = HERE.in_user_mode;
    uint64_t loaded_last = HERE.stack;

    take_stock();
    if (HERE.in_user_mode) {
        return_to_user_mode(HERE.stack == loaded_last);
    } else if (was_in_user_mode) {
        HERE.on_entry_stack = is_at_top_of(HERE.entry_stack, HERE.stack);
    } else if (by_interrupt) {
        park(from, true);
        HERE.on_entry_stack &= distance(from, HERE.stack) <= SAME_STACK;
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
    HERE.last_halt = bw_cpu->halted ? step : HERE.last_halt;
    if (HERE.running) {
        HERE.running->steps = bw_running_thread_steps(bw_now());
    }
    counted_until = bw_now();
    if (!is_delivery && bw_last_stack_load.time != step) {
        return false;
    }
    settle(bw_now());
    was_running = HERE.running;
    if (is_delivery) {
        track_step(bw_vcpu->last_delivery.context.stack, false, is_own_step);
    } else {
        track_step(bw_last_stack_load.from, bw_last_stack_load.is_iret, false);
    }
    return HERE.running != was_running || parked->len != were_parked;
}

bool bw_thread_rests_at(const BwThread *thread, uint64_t at)
{
    return at + SAME_DEPTH >= thread->highest_parked_stack;
}

bool bw_thread_may_be_cut_off(const BwThread *thread, uint64_t time)
{
    /* A CPU idles only when no thread is ready to run. */
    if (cpus[thread->cpu].last_halt > (bw_thread_is_parked(thread) ? thread->parked_time : time)) {
        return false;
    }
    return last_in_user_mode > thread->first_seen || bw_now() - time < STEPS_TO_FLUSH ||
           (thread->is_interrupted && thread->parked_time < time);
}
