#include "engine/qemu.h"

#include "engine/debug/run.h"
#include "engine/debug/step_over.h"
#include "engine/machine/clock.h"
#include "engine/machine/mmu/walk.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"
#include "engine/play/timed_events.h"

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
static bool run_to_return(BwHit *hit)
{
    BwDelivery delivery = bw_vcpu->last_delivery;
    uint64_t entry = bw_now();

    if (breaks_here(hit)) {
        return false;
    }
    *hit = run_tracking(delivery.context, false, MIN(entry + LONGEST_HANDLER, end_time()));
    /* An exception's fixup returns elsewhere. But a dead task's stack may just be in use again. */
    if (hit->kind == BW_STOP_IN_CONTEXT && (bw_env->eip == delivery.rip || came_by_iret())) {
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

BwHit bw_step_over_forwards(void)
{
    uint64_t first_pc = pc();
    unsigned retries = 0;
    bool faulted = false;

    do {
        uint64_t start = bw_now();
        bool is_instruction = !own_step_is_next();
        BwHit hit = bw_run_to_stop(MIN(start + 1, end_time()));
        bool delivered = bw_vcpu->last_delivery.time == start;

        if (hit.kind != BW_STOP_LIMIT || (delivered && !run_to_return(&hit))) {
            return hit;
        }
        faulted = is_instruction ? delivered : faulted;
    } while (own_step_is_next() ||
             (faulted && pc() == first_pc && may_be_retry() && retries++ < MOST_RETRIES));
    return arrived;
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
static bool run_back_to_delivery(BwContext context, BwHit *hit)
{
    uint64_t iret = bw_now();

    if (breaks_here(hit)) {
        return false;
    }
    *hit = find_delivery(context);
    if (hit->kind != BW_STOP_LEAVING_CONTEXT) {
        /* This IRET ends a system call, or starts a task. */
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
static bool find_attempt(BwHit *hit)
{
    uint64_t retry = bw_now(), retried_pc = pc();
    BwContext context = bw_context();
    BwHit found;

    do {
        bw_player_seek(time_before(1));
        found = iret_is_next() ? find_delivery(context) : arrived;
    } while (found.kind == BW_STOP_LEAVING_CONTEXT && own_step_is_next());
    if (found.kind == BW_STOP_LEAVING_CONTEXT && pc() == retried_pc) {
        return true;
    }
    *hit = found.kind == BW_STOP_INTERRUPTED ? found : arrived;
    bw_player_seek(retry);
    return false;
}

static BwHit step_back(void)
{
    if (bw_stops_any_watchpoint()) {
        return bw_run_to_stop(bw_now() - 1);
    }
    bw_player_seek(bw_now() - 1);
    return arrived;
}

static BwHit back_to_instruction(void)
{
    while (time_before(1) < bw_now()) {
        BwContext context = bw_context();
        uint64_t later_pc = pc();
        BwHit hit = step_back();

        if (hit.kind != BW_STOP_LIMIT) {
            return hit;
        }
        if (iret_is_next()) {
            if (!run_back_to_delivery(context, &hit)) {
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
    return arrived;
}

BwHit bw_step_over_backwards(void)
{
    BwHit hit = back_to_instruction();

    for (unsigned retries = 0; hit.kind == BW_STOP_LIMIT && retries < MOST_RETRIES; retries++) {
        uint64_t retry = bw_now();

        if (!may_be_retry() || !find_attempt(&hit)) {
            break;
        }
        hit = retrace(retry);
    }
    return hit;
}
