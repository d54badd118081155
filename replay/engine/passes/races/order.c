#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/passes/races/order.h"

/* A turn teaches a CPU a few things, so these last for tens of thousands of turns. */
#define KEPT_STATES (1 << 18)
/* Some handlers never return. */
#define MOST_INTERRUPTED (1 << 16)

/* A vector clock: each CPU's accesses before this time are ordered. */
typedef struct Knowledge {
    uint64_t before[BW_MOST_CPUS];
} Knowledge;

typedef struct Thread {
    Knowledge knows;
    /* The number of a kept state that is equal to that. */
    uint32_t number;
    /* Its own steps: while it runs, less the machine's time. */
    uint32_t steps;
} Thread;

static Thread running[BW_MOST_CPUS];
static Knowledge signals[BW_SIGNALS];
/* A Thread for each BwPlace. */
static GHashTable *interrupted;
static uint64_t horizon;

/* What any CPU has known, as a ring. */
static Knowledge *kept;
static uint32_t kept_count;

static bool merge(Knowledge *into, const Knowledge *other)
{
    bool grew = false;

    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        grew |= other->before[i] > into->before[i];
        into->before[i] = MAX(into->before[i], other->before[i]);
    }
    return grew;
}

static void keep(Thread *thread)
{
    Knowledge *slot = &kept[kept_count % KEPT_STATES];

    for (unsigned i = 0; kept_count >= KEPT_STATES && i < BW_MOST_CPUS; i++) {
        bw_order_forget_before(slot->before[i]);
    }
    *slot = thread->knows;
    thread->number = kept_count++;
}

static guint hash_place(gconstpointer key)
{
    const BwPlace *place = key;

    return place->rip * 31 + place->context.stack;
}

static gboolean is_same_place(gconstpointer one, gconstpointer other)
{
    return !memcmp(one, other, sizeof(BwPlace));
}

void bw_order_start(void)
{
    if (!kept) {
        kept = g_new0(Knowledge, KEPT_STATES);
        interrupted = g_hash_table_new_full(hash_place, is_same_place, g_free, g_free);
    }
    g_hash_table_remove_all(interrupted);
    memset(running, 0, sizeof(running));
    memset(signals, 0, sizeof(signals));
    kept_count = 0;
    keep(&running[0]);
    horizon = bw_now();
}

void bw_order_forget_before(uint64_t time)
{
    horizon = MAX(horizon, time);
}

BwPoint bw_point_at(unsigned cpu, uint64_t time)
{
    return (BwPoint){.time = time,
                     .cpu = cpu,
                     .knowledge = running[cpu].number,
                     .own_steps = running[cpu].steps + time};
}

bool bw_is_ordered_before(const BwPoint *point, unsigned cpu)
{
    return point->cpu == cpu || point->time < MAX(horizon, running[cpu].knows.before[point->cpu]);
}

void bw_order_learn(unsigned cpu, const BwPoint *point)
{
    Thread *thread = &running[cpu];
    uint64_t *known = &thread->knows.before[point->cpu];
    bool grew = point->cpu != cpu && *known <= point->time;

    if (point->time < horizon) {
        return;
    }
    if (grew) {
        *known = point->time + 1;
    }
    if (point->knowledge != thread->number && kept_count - point->knowledge <= KEPT_STATES) {
        grew |= merge(&thread->knows, &kept[point->knowledge % KEPT_STATES]);
    }
    if (grew) {
        keep(thread);
    }
}

void bw_order_switch(unsigned from, unsigned to, uint64_t time)
{
    running[from].steps += time;
    running[to].steps -= time + 1;
}

void bw_order_send(unsigned cpu, unsigned signal, uint64_t time)
{
    merge(&signals[signal], &running[cpu].knows);
    signals[signal].before[cpu] = time;
}

void bw_order_receive(unsigned cpu, unsigned signal)
{
    if (merge(&running[cpu].knows, &signals[signal])) {
        keep(&running[cpu]);
    }
}

void bw_order_interrupt(unsigned cpu, const BwPlace *place, uint64_t time)
{
    Thread *thread = g_memdup2(&running[cpu], sizeof(Thread));

    if (g_hash_table_size(interrupted) == MOST_INTERRUPTED) {
        g_hash_table_remove_all(interrupted);
    }
    thread->knows.before[cpu] = time;
    thread->steps += time;
    g_hash_table_insert(interrupted, g_memdup2(place, sizeof(*place)), thread);
    /* The handler's steps count from somewhere else, so that they are near to no others. */
    running[cpu].steps = time * 0x9e3779b97f4a7c15 >> 32;
}

void bw_order_resume(unsigned cpu, const BwPlace *place, uint64_t time)
{
    const Thread *thread = g_hash_table_lookup(interrupted, place);

    if (thread) {
        running[cpu] = *thread;
        running[cpu].steps -= time;
        keep(&running[cpu]);
        g_hash_table_remove(interrupted, place);
    }
}
