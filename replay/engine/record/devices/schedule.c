#include "engine/qemu.h"

#include "engine/machine/landmark.h"
#include "engine/machine/tcg/steps.h"
#include "engine/record/devices/schedule.h"
#include "engine/record/file/log.h"

/*
 * Some kernels spin with no PAUSE, so a turn must end by itself. Its length is random: with a
 * fixed one, a CPU in a loop could hold a lock at the end of every turn, and starve the others.
 */
#define SHORTEST_TURN 10000
#define LONGEST_OVER_SHORTEST 3
/* While all CPUs only spin, a switch at each PAUSE would flood the log. */
#define MOST_PAUSES 256
/* A turn with more steps than this for each PAUSE has done other work too. */
#define LONGEST_SPIN_LOOP 64

static struct {
    uint64_t start, length, pauses_before;
    bool must_end;
    /* What each CPU had been asked to take when the turn began. */
    int requests[BW_MOST_CPUS];
} turn;

/* A hunt chooses the turns, which then end at an exact step. */
static GRand *seeded;
static uint32_t shortest_turn = SHORTEST_TURN;
static uint32_t held;

/* How many times PAUSE may run in a turn. */
static unsigned patience = 1;

static bool can_run(const BwVcpu *vcpu)
{
    return vcpu->present && !(held >> vcpu->number & 1) &&
           (!vcpu->cpu->halted || cpu_has_work(vcpu->cpu));
}

/* The running CPU itself comes last. */
static BwVcpu *next_that_can_run(void)
{
    for (unsigned i = 1; i <= bw_vcpu_count; i++) {
        BwVcpu *vcpu = &bw_vcpus[(bw_vcpu->number + i) % bw_vcpu_count];

        if (can_run(vcpu)) {
            return vcpu;
        }
    }
    return NULL;
}

bool bw_schedule_any_can_run(void)
{
    return next_that_can_run();
}

bool bw_schedule_another_can_run(void)
{
    const BwVcpu *next = next_that_can_run();

    return next && next != bw_vcpu;
}

void bw_schedule_end_turn(void)
{
    turn.must_end = true;
}

bool bw_schedule_turn_must_end(void)
{
    return turn.must_end;
}

static uint64_t steps_so_far(void)
{
    return bw_now() - turn.start;
}

static bool is_spinning(void)
{
    return bw_vcpu->pauses - turn.pauses_before >= patience;
}

static void begin_turn(void)
{
    uint32_t longest = LONGEST_OVER_SHORTEST * shortest_turn;

    turn.start = bw_now();
    turn.length = seeded ? g_rand_int_range(seeded, shortest_turn, longest)
                         : g_random_int_range(shortest_turn, longest);
    turn.pauses_before = bw_vcpu->pauses;
    turn.must_end = false;
    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        turn.requests[i] = bw_vcpus[i].present ? bw_vcpus[i].cpu->interrupt_request : 0;
    }
}

void bw_schedule_restart(uint32_t seed, uint32_t shortest)
{
    g_clear_pointer(&seeded, g_rand_free);
    seeded = g_rand_new_with_seed(seed);
    shortest_turn = shortest;
    patience = 1;
    begin_turn();
}

void bw_schedule_hold(uint32_t cpus)
{
    held = cpus;
}

void bw_schedule_switch(BwVcpu *to)
{
    BwEvent event = bw_event_here(BW_SWITCH, 0);

    event.own_step = true;
    event.value = to->number;
    event.address = bw_on_hardware ? cpu_compute_eflags(bw_env) : 0;
    bw_log_add(&event);
    bw_switch_to(to);
    bw_count_steps(1);
    begin_turn();
}

static bool turn_is_over(void)
{
    return steps_so_far() > turn.length || is_spinning() || turn.must_end || !can_run(bw_vcpu);
}

bool bw_schedule_choose(void)
{
    BwVcpu *next;
    bool only_spun;

    if (bw_vcpu_count == 1 || !turn_is_over()) {
        return can_run(bw_vcpu);
    }
    only_spun = is_spinning() && steps_so_far() <= patience * LONGEST_SPIN_LOOP;
    patience = only_spun ? MIN(2 * patience, MOST_PAUSES) : 1;
    next = next_that_can_run();
    if (next && next != bw_vcpu) {
        bw_schedule_switch(next);
    } else {
        begin_turn();
    }
    return next;
}

void bw_schedule_run(uint64_t limit)
{
    if (bw_vcpu_count == 1) {
        bw_run(limit);
    } else if (seeded) {
        bw_run(MIN(limit, turn.start + turn.length + 1));
    } else {
        /* The turn goes on to the end of a block, so that a replay need not cut one short. */
        bw_run_about(turn.length - MIN(steps_so_far(), turn.length) + TCG_MAX_INSNS, limit);
    }
}

void bw_schedule_note_interrupts(void)
{
    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        if (&bw_vcpus[i] != bw_vcpu && bw_vcpus[i].present &&
            bw_vcpus[i].cpu->interrupt_request & ~turn.requests[i]) {
            turn.must_end = true;
            bw_request_attention();
        }
    }
}
