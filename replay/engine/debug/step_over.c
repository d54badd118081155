#include "engine/qemu.h"

#include "engine/debug/run.h"
#include "engine/debug/step_over.h"
#include "engine/machine/clock.h"
#include "engine/machine/mmu/walk.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"
#include "engine/play/timed_events.h"
#include "engine/play/turns.h"

/* Many time slices of other tasks, and a second or two of replay. */
#define LONGEST_HANDLER ((uint64_t)1 << 28)
/*
 * An instruction may fault on several pages, but one that faults for ever must not hold the
 * debugger.
 */
#define MOST_RETRIES 16
#define OPERAND_SIZE_PREFIX 0x66
#define IRET 0xcf

static const BwHit arrived = {.kind = BW_STOP_LIMIT};

/* As far back as that, or to the start. */
static uint64_t time_before(uint64_t steps)
{
    return bw_now() - MIN(bw_now() - bw_checkpoint_time(bw_first_checkpoint()), steps);
}

static uint64_t end_time(void)
{
    return bw_checkpoint_time(bw_last_checkpoint());
}

static uint64_t pc(void)
{
    return bw_linear(bw_env->eip);
}

static bool own_step_is_next(void)
{
    return bw_now() < end_time() && bw_timed_next_own_step() == bw_now();
}

static bool runs(uint64_t cpu)
{
    return cpu == BW_ANY_CPU || cpu == bw_vcpu->number;
}

static unsigned stepped_cpu(uint64_t chosen)
{
    return chosen == BW_ANY_CPU ? bw_vcpu->number : chosen;
}

static bool switch_is_next(void)
{
    size_t count;

    return own_step_is_next() &&
           bw_timed_events(bw_checkpoint_before(bw_now()), &count)[bw_timed_position()].kind ==
               BW_SWITCH;
}

/* Goes on until the next step is the CPU's, and is no switch. False at a hit, and at the end. */
static bool await_turn(uint64_t chosen, BwHit *hit)
{
    unsigned cpu = stepped_cpu(chosen);

    *hit = arrived;
    while (hit->kind == BW_STOP_LIMIT && bw_now() < end_time() &&
           (!runs(cpu) || switch_is_next())) {
        *hit = bw_skip_to_stop(MIN(bw_next_turn(cpu, bw_now()), end_time()));
    }
    return hit->kind == BW_STOP_LIMIT && bw_now() < end_time();
}

static bool iret_is_next(void)
{
    GByteArray *code = g_byte_array_new();
    BW_DEFER(g_byte_array_unref, code);
    bool has_rex = bw_env->hflags & HF_CS64_MASK;
    unsigned at = 0;

    bw_read_memory(pc(), 3, false, code);
    while (at < code->len &&
           (code->data[at] == OPERAND_SIZE_PREFIX || (has_rex && code->data[at] >> 4 == 4))) {
        at++;
    }
    return at < code->len && code->data[at] == IRET && !own_step_is_next();
}

static bool came_by_iret(void)
{
    uint64_t now = bw_now();
    bool found;

    bw_player_seek(now - 1);
    found = iret_is_next();
    bw_player_seek(now);
    return found;
}

static bool breaks_here(BwHit *hit)
{
    *hit = (BwHit){.kind = BW_STOP_BREAKPOINT, .address = pc(), .time = bw_now()};
    return !own_step_is_next() && bw_stops_breakpoint_holds(pc());
}

static BwHit run_tracking(BwContext context, bool alone, uint64_t limit)
{
    BwHit hit;

    bw_stops_track_context(&context, alone);
    hit = bw_run_to_stop(limit);
    bw_stops_track_context(NULL, false);
    return hit;
}

/* From a handler's first instruction. False if the step ends with `hit` before the return. */
static bool run_to_return(uint64_t chosen, BwHit *hit)
{
    BwDelivery delivery = bw_vcpu->last_delivery;
    uint64_t entry = bw_now();

    if (breaks_here(hit)) {
        return false;
    }
    *hit = run_tracking(delivery.context, false, MIN(entry + LONGEST_HANDLER, end_time()));
    /* An exception's fixup returns elsewhere. But a dead task's stack may just be in use again. */
    if (hit->kind == BW_STOP_IN_CONTEXT && runs(chosen) &&
        (bw_env->eip == delivery.rip || came_by_iret())) {
        return true;
    }
    if (hit->kind == BW_STOP_LIMIT || hit->kind == BW_STOP_IN_CONTEXT ||
        hit->kind == BW_STOP_LEAVING_CONTEXT) {
        bw_player_seek(entry);
        *hit = arrived;
    }
    return false;
}

/* A fault returns with RF set. With a breakpoint there, the retry is a hit of its own. */
static bool may_be_retry(void)
{
    return bw_env->eflags & RF_MASK && !bw_stops_breakpoint_holds(pc());
}

BwHit bw_step_over_forwards(uint64_t chosen, bool enters_exceptions)
{
    uint64_t first_pc;
    unsigned retries = 0;
    /* One of several CPUs is often halted, and a step that only woke it would seem to do nothing.
     */
    bool must_execute = bw_vcpu_count > 1, faulted = false;
    BwHit hit;

    if (!await_turn(chosen, &hit)) {
        return hit;
    }
    first_pc = pc();
    do {
        uint64_t start = bw_now();
        bool is_instruction = !own_step_is_next(), delivered;

        hit = bw_run_to_stop(start + 1);
        delivered = bw_vcpu->last_delivery.time == start && !(is_instruction && enters_exceptions);
        if (hit.kind != BW_STOP_LIMIT || (delivered && !run_to_return(chosen, &hit))) {
            if (hit.kind == BW_STOP_LIMIT) {
                await_turn(chosen, &hit);
            }
            return hit;
        }
        if (!await_turn(chosen, &hit)) {
            return hit;
        }
        faulted = is_instruction ? delivered : faulted;
        must_execute &= !is_instruction;
    } while (own_step_is_next() ||
             (pc() == first_pc &&
              (must_execute || (faulted && may_be_retry() && retries++ < MOST_RETRIES))));
    return arrived;
}

BwHit bw_step_into_forwards(uint64_t chosen)
{
    BwHit hit;

    if (await_turn(chosen, &hit) && (hit = bw_run_to_stop(bw_now() + 1)).kind == BW_STOP_LIMIT) {
        await_turn(chosen, &hit);
    }
    return hit;
}

static BwHit step_back(void)
{
    if (bw_stops_any_watchpoint()) {
        return bw_run_to_stop(bw_now() - 1);
    }
    bw_player_seek(bw_now() - 1);
    return arrived;
}

/* Whether the step that led to now was a switch. It is in the log, so this needs no replay. */
static bool came_by_switch(void)
{
    size_t count, position = bw_timed_position();
    uint32_t interval = bw_checkpoint_before(bw_now() - 1);
    const BwEvent *log = bw_timed_events(interval, &count);

    position = interval == bw_checkpoint_before(bw_now()) ? position : count;
    return position && log[position - 1].kind == BW_SWITCH &&
           log[position - 1].time == bw_now() - 1;
}

/*
 * Goes back until the last step was the CPU's, and was no switch. False at a hit, and at the start.
 * Triggers hit only if they are `armed`.
 */
static bool rewind_to_turn(uint64_t chosen, bool armed, BwHit *hit)
{
    unsigned cpu = stepped_cpu(chosen);

    *hit = arrived;
    while (hit->kind == BW_STOP_LIMIT && time_before(1) < bw_now() &&
           (!runs(cpu) || came_by_switch())) {
        uint64_t turn_end = bw_last_turn(cpu, bw_now());
        uint64_t goal = turn_end == UINT64_MAX ? time_before(UINT64_MAX) : turn_end;

        if (armed) {
            *hit = bw_skip_to_stop(goal);
        } else {
            bw_player_seek(goal);
        }
    }
    return hit->kind == BW_STOP_LIMIT && time_before(1) < bw_now();
}

BwHit bw_step_into_backwards(uint64_t chosen)
{
    BwHit hit;

    return rewind_to_turn(chosen, true, &hit) ? step_back() : hit;
}

/* From an IRET into `context`, goes to the delivery that left it. No trigger hits on the way. */
static BwHit find_delivery(BwContext context)
{
    return run_tracking(context, true, time_before(LONGEST_HANDLER));
}

/* Goes back again over what a search has passed, and now with the triggers. */
static BwHit retrace(uint64_t from)
{
    uint64_t found = bw_now();

    if (bw_stops_any()) {
        bw_player_seek(from);
    }
    return bw_run_to_stop(found);
}

/* From an IRET into `context`. False if the step ends with `hit` before the delivery. */
static bool run_back_to_delivery(uint64_t chosen, BwContext context, BwHit *hit)
{
    uint64_t iret = bw_now();

    if (breaks_here(hit)) {
        return false;
    }
    *hit = find_delivery(context);
    if (hit->kind != BW_STOP_LEAVING_CONTEXT || !runs(chosen)) {
        /* This IRET ends a system call, starts a task, or resumes one that another CPU left. */
        bw_player_seek(iret);
        *hit = hit->kind == BW_STOP_INTERRUPTED ? *hit : arrived;
        return false;
    }
    *hit = retrace(iret);
    return hit->kind == BW_STOP_LIMIT;
}

/*
 * Goes from the retry of an instruction to the attempt that faulted. If it is no retry, or if `hit`
 * says that the search was interrupted, it stays.
 */
static bool find_attempt(uint64_t chosen, BwHit *hit)
{
    uint64_t retry = bw_now(), retried_pc = pc();
    BwContext context = bw_context();
    BwHit found;

    while (rewind_to_turn(chosen, false, &found)) {
        bw_player_seek(bw_now() - 1);
        found = iret_is_next() ? find_delivery(context) : arrived;
        if (found.kind != BW_STOP_LEAVING_CONTEXT || !runs(chosen) || !own_step_is_next()) {
            break;
        }
    }
    if (found.kind == BW_STOP_LEAVING_CONTEXT && runs(chosen) && pc() == retried_pc) {
        return true;
    }
    *hit = found.kind == BW_STOP_INTERRUPTED ? found : arrived;
    bw_player_seek(retry);
    return false;
}

static BwHit back_to_instruction(uint64_t chosen)
{
    BwHit hit;

    while (rewind_to_turn(chosen, true, &hit)) {
        BwContext context = bw_context();
        uint64_t later_pc = pc();

        hit = step_back();
        if (hit.kind != BW_STOP_LIMIT) {
            return hit;
        }
        if (iret_is_next()) {
            if (!run_back_to_delivery(chosen, context, &hit)) {
                return hit;
            }
        } else if (pc() != later_pc && !bw_stops_breakpoint_holds(pc())) {
            /* Even out of a handler, unless the debugger would take the stop for a hit. */
            break;
        }
        if (!own_step_is_next()) {
            break;
        }
    }
    return hit;
}

BwHit bw_step_over_backwards(uint64_t chosen)
{
    BwHit hit = back_to_instruction(chosen);

    for (unsigned retries = 0; hit.kind == BW_STOP_LIMIT && retries < MOST_RETRIES; retries++) {
        uint64_t retry = bw_now();

        if (!runs(chosen) || !may_be_retry() || !find_attempt(chosen, &hit)) {
            break;
        }
        hit = retrace(retry);
    }
    return hit;
}
