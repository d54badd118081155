#include "engine/qemu.h"

#include "engine/record/devices/hotplug.h"
#include "engine/record/devices/schedule.h"
#include "engine/record/kvm/turns.h"
#include "engine/record/kvm/vm.h"

/* The bounds of the usual length. A turn has up to twice that, at random: see schedule.c. */
#define SHORTEST_NS SCALE_MS
#define LONGEST_NS (20 * SCALE_MS)
/* The usual length, in the costs of the mark that may end it. */
#define LENGTH_IN_MARKS 4

static int64_t usual_ns = SHORTEST_NS;

static struct {
    const BwVcpu *owner;
    /* What it has left while it is suspended, and when it is used up while it runs. */
    int64_t left_ns, end_ns;
    /* Another CPU is waiting. */
    bool is_timed;
} turn;

/* How long a used turn waits for an exit of the guest's own, which is far cheaper to place. */
static int64_t grace_ns(void)
{
    return usual_ns / 2;
}

static struct timespec timespec_of(int64_t ns)
{
    return (struct timespec){ns / NANOSECONDS_PER_SECOND, ns % NANOSECONDS_PER_SECOND};
}

/* It repeats, since a signal is lost if it comes between two calls of KVM_RUN. */
static void set_timer(int64_t first_ns, int64_t period_ns)
{
    static timer_t timer;
    static bool exists;

    if (!exists) {
        struct sigevent kick = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIG_IPI};

        kick._sigev_un._tid = qemu_get_thread_id();
        bw_vm_check(timer_create(CLOCK_MONOTONIC, &kick, &timer), "timer_create");
        exists = true;
    }
    timer_settime(timer, 0, &(struct itimerspec){timespec_of(period_ns), timespec_of(first_ns)},
                  NULL);
}

void bw_turn_resume(void)
{
    if (bw_vcpu_count == 1) {
        return;
    }
    if (turn.owner != bw_vcpu || turn.left_ns <= 0) {
        turn.owner = bw_vcpu;
        turn.left_ns = g_random_int_range(usual_ns, 2 * usual_ns);
    }
    turn.end_ns = get_clock() + turn.left_ns;
    turn.is_timed = bw_schedule_another_can_run();
    if (turn.is_timed) {
        set_timer(turn.left_ns, grace_ns());
    }
}

void bw_turn_suspend(void)
{
    if (bw_vcpu_count == 1) {
        return;
    }
    if (turn.is_timed) {
        set_timer(0, 0);
    }
    turn.left_ns = turn.end_ns - get_clock();
    if (turn.left_ns <= 0) {
        bw_schedule_end_turn();
    }
}

bool bw_turn_ends_at(BwMarkKind kind)
{
    int64_t late_ns;

    if (bw_vcpu_count == 1) {
        return false;
    }
    if (bw_schedule_turn_must_end() || bw_hotplug_ejected() >= 0) {
        return true;
    }
    if (!turn.is_timed || (late_ns = get_clock() - turn.end_ns) < 0) {
        return false;
    }
    bw_vcpu->kvm->control->leave_after_tsc = true;
    return kind != BW_MARK_FORCED || late_ns >= grace_ns();
}

void bw_turn_note_forced_mark(int64_t cost_ns)
{
    /* One mark that the host has preempted must not count for much. */
    usual_ns = CLAMP(LENGTH_IN_MARKS * cost_ns, SHORTEST_NS, MIN(2 * usual_ns, LONGEST_NS));
}
