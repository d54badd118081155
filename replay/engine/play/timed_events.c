#include "engine/qemu.h"

#include "engine/machine/hardware/host_cpu.h"
#include "engine/machine/landmark.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/observer.h"
#include "engine/machine/tcg/steps.h"
#include "engine/play/effects.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/pages.h"
#include "engine/play/timed_events.h"

#define NO_INTERVAL UINT32_MAX
/* About a page of them. The host does not read ahead across its pages by itself. */
#define PREFETCHED_EVENTS 64

static GByteArray *log_bytes;
static GArray *events;
static uint32_t loaded = NO_INTERVAL, current;
/* The next event, and a place from which the next own step is the first one. */
static size_t position, own_position;
static bool has_results;

const BwEvent *bw_timed_events(uint32_t interval, size_t *count)
{
    if (!events) {
        log_bytes = g_byte_array_new();
        events = g_array_new(false, false, sizeof(BwEvent));
    }
    if (loaded != interval) {
        loaded = NO_INTERVAL;
        bw_read_events(interval, true, log_bytes, events);
        loaded = interval;
        has_results = false;
        for (unsigned i = 0; bw_host_traits && i < events->len; i++) {
            has_results |= g_array_index(events, BwEvent, i).kind == BW_RESULT;
        }
    }
    *count = events->len;
    return (const BwEvent *)events->data;
}

void bw_timed_move(uint32_t interval, size_t to)
{
    current = interval;
    position = own_position = to;
}

size_t bw_timed_position(void)
{
    return position;
}

size_t bw_timed_position_at(uint64_t time)
{
    size_t low = 0, high;
    const BwEvent *all = bw_timed_events(bw_checkpoint_before(time), &high);

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (all[middle].time < time) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static inline const BwEvent *event_at(size_t index)
{
    size_t count;

    if (unlikely(loaded != current)) {
        bw_timed_events(current, &count);
    }
    return index < events->len ? &g_array_index(events, BwEvent, index) : NULL;
}

static void check_landmark(const BwEvent *logged, const BwEvent *here)
{
    if (logged->cpu != here->cpu && logged->kind != BW_RESET) {
        bw_fail(BW_DIVERGED, here->time, "the recording has %s on CPU %u, but CPU %u is running",
                bw_event_describe(logged).text, logged->cpu, here->cpu);
    }
    if (logged->rip != here->rip) {
        bw_fail(BW_DIVERGED, here->time, "the recording has %s, but RIP is %#" PRIx64,
                bw_event_describe(logged).text, here->rip);
    }
    if (logged->landmark != here->landmark) {
        const char *culprit = bw_landmark_culprit(logged->landmark, here->landmark);

        bw_fail(BW_DIVERGED, here->time, "at %s, %s %s from the recording",
                bw_event_describe(logged).text, culprit ?: "several general registers",
                culprit ? "differs" : "differ");
    }
}

static void check_none_before(uint64_t time)
{
    const BwEvent *next = event_at(position);

    if (next && next->time < time) {
        bw_fail(BW_DIVERGED, next->time, "the recording has %s, which the replay does not make",
                bw_event_describe(next).text);
    }
}

void bw_timed_finish_steps(void)
{
    const BwEvent *next;

    while ((next = event_at(position)) && next->kind == BW_PATCH && next->time + 1 == bw_now()) {
        position++;
        bw_effect_play(next);
    }
    check_none_before(bw_now());
}

/* The next event, which must be the one that the CPU is making. */
static const BwEvent *check_next(const BwEvent *made)
{
    const BwEvent *next = event_at(position);

    check_none_before(made->time);
    if (!next || next->time != made->time) {
        bw_fail(BW_DIVERGED, made->time, "the replay makes %s, which is not in the recording",
                bw_event_describe(made).text);
    }
    if (next->kind != made->kind || next->own_step ||
        (next->address != made->address && made->kind != BW_FAULT)) {
        bw_fail(BW_DIVERGED, made->time, "the replay makes %s, but the recording has %s",
                bw_event_describe(made).text, bw_event_describe(next).text);
    }
    check_landmark(next, made);
    return next;
}

static const BwEvent *expect(const BwEvent *made)
{
    const BwEvent *next = check_next(made);

    position++;
    return next;
}

static void check_value(const BwEvent *logged, const BwEvent *made)
{
    if (logged->value != made->value) {
        bw_fail(BW_DIVERGED, made->time, "%s has the value %#" PRIx64 ", recorded as %#" PRIx64,
                bw_event_describe(logged).text, made->value, logged->value);
    }
}

/* Plays what a device did at once, in answer to this access. */
static void play_side_effects(const BwEvent *access)
{
    const BwEvent *next;

    while ((next = event_at(position)) && next->time == access->time && !next->own_step &&
           bw_is_side_effect(next)) {
        check_landmark(next, access);
        position++;
        bw_effect_play(next);
    }
}

/* Whether check_next would pass, and the size is the same. */
static inline bool is_same_access(const BwEvent *logged, const BwEvent *made)
{
    return logged->time == made->time && logged->kind == made->kind && !logged->own_step &&
           logged->address == made->address && logged->cpu == made->cpu &&
           logged->rip == made->rip && logged->landmark == made->landmark &&
           logged->size == made->size;
}

static void input(BwEvent *event)
{
    const BwEvent *logged = event_at(position);

    if (likely(logged && is_same_access(logged, event) && event->kind != BW_MSR_WRITE)) {
        position++;
        *event = *logged;
        return;
    }
    play_side_effects(event);
    logged = expect(event);
    if (event->kind == BW_MSR_WRITE) {
        check_value(logged, event);
        BW_NOTIFY(output, event);
    } else if (logged->size != event->size && event->kind != BW_MSR_READ) {
        bw_fail(BW_DIVERGED, event->time, "%s has %u bytes, recorded with %u",
                bw_event_describe(event).text, event->size, logged->size);
    }
    *event = *logged;
}

static void output(const BwEvent *event)
{
    const BwEvent *next;

    BW_NOTIFY(output, event);
    play_side_effects(event);
    next = event_at(position);
    if (next && next->kind == BW_CONSOLE && next->time == event->time) {
        BwEvent sent = *event;

        sent.kind = BW_CONSOLE;
        sent.value &= 0xff;
        check_value(expect(&sent), &sent);
    }
}

/* The timing pass puts here the fills that only the hardware made. */
static void before_vga_access(const BwEvent *access)
{
    const BwEvent *next;

    while ((next = event_at(position)) && next->time == access->time &&
           bw_is_part_of_refill(next)) {
        check_landmark(next, access);
        position++;
        bw_effect_play(next);
    }
}

static void note(const BwEvent *event)
{
    check_value(expect(event), event);
}

static void mmu_write(const BwEvent *event, uintptr_t ra)
{
    const BwEvent *logged = event_at(position);

    if (bw_on_hardware &&
        !(logged && logged->kind == BW_MMU && logged->time == event->time &&
          logged->address == event->address && !(logged->value & ~event->value))) {
        return;
    }
    logged = check_next(event);
    if (!bw_on_hardware) {
        check_value(logged, event);
    }
    /* This may start the step again, so the event is taken only afterwards. */
    bw_effect_set_bits(logged, ra);
    position++;
}

static void play_paging_event(uintptr_t ra)
{
    const BwEvent *logged = event_at(position);
    BwEvent here = bw_event_here(logged->kind, ra);

    check_landmark(logged, &here);
    bw_effect_refill(logged, ra);
    position++;
}

static bool refill(uint64_t vaddr, uintptr_t ra)
{
    uint64_t time = bw_position(ra).time;
    const BwEvent *logged;

    for (size_t last = position;
         (logged = event_at(last)) && logged->time == time && bw_is_part_of_refill(logged);
         last++) {
        if (logged->kind != BW_FILL) {
            continue;
        }
        if (logged->value & BW_ON_MISS && logged->address == vaddr) {
            while (position <= last) {
                play_paging_event(ra);
            }
            return true;
        }
        /* Once another fill has been played, a new start of the step might not miss again. */
        bw_stop_after_step(ra);
    }
    return false;
}

/* In a task switch, RIP is not known exactly, so there is no landmark to check. */
static void new_root(uint64_t cr3, uintptr_t ra)
{
    BwEvent here = bw_event_here(BW_FILL, ra);
    const BwEvent *logged;

    here.address = cr3;
    for (;
         (logged = event_at(position)) && logged->time == here.time && bw_is_part_of_refill(logged);
         position++) {
        bw_effect_play(logged);
    }
    if (!ra && logged) {
        here.rip = logged->rip;
        here.landmark = logged->landmark;
    }
    bw_effect_play(expect(&here));
}

static void control_write(void)
{
    BW_NOTIFY(control_write);
}

/* The events of the instruction's store may come first. */
static const BwEvent *logged_result(uintptr_t ra)
{
    const BwEvent *next = event_at(position);
    uint64_t time;

    if (!has_results || !next || next->time > bw_now()) {
        return NULL;
    }
    time = bw_position(ra).time;
    for (size_t i = position; (next = event_at(i)) && next->time == time; i++) {
        if (next->kind == BW_RESULT) {
            return next;
        }
    }
    return NULL;
}

const BwDriver bw_replay_driver = {
    .input = input,
    .output = output,
    .before_vga_access = before_vga_access,
    .note = note,
    .mmu_write = mmu_write,
    .refill = refill,
    .new_root = new_root,
    .control_write = control_write,
    .need_page = bw_pages_need,
    .logged_result = logged_result,
};

uint64_t bw_timed_next_own_step(void)
{
    return bw_timed_own_step_until(UINT64_MAX);
}

uint64_t bw_timed_own_step_until(uint64_t horizon)
{
    const BwEvent *event;

    own_position = MAX(own_position, position);
    while ((event = event_at(own_position)) && !event->own_step && event->time <= horizon) {
        __builtin_prefetch(event + PREFETCHED_EVENTS);
        own_position++;
    }
    return event ? event->time : bw_interval_end(current);
}

void bw_timed_play_own_step(void)
{
    const BwEvent *event = event_at(position);
    BwEvent here = bw_event_here(event->kind, 0);

    if (event->kind == BW_DIVERGENCE) {
        bw_fail(BW_DIVERGED, event->time, "%.*s", (int)MIN(event->size, 4096), event->data);
    }
    check_landmark(event, &here);
    if (bw_event_is_delivery(event->kind)) {
        position++;
        bw_deliver(event);
        return;
    }
    for (; event && event->time == here.time; event = event_at(++position)) {
        bw_effect_play(event);
    }
    bw_set_now(here.time + 1);
    bw_map_commit();
}

void bw_timed_audit_console(uint32_t interval)
{
    GArray *table = g_array_new(false, false, sizeof(uint64_t));
    BW_DEFER(g_array_unref, table);
    size_t count, matched = 0;
    const BwEvent *event = bw_timed_events(interval, &count);
    const uint64_t *rows;

    bw_read_console(interval, table);
    rows = (const uint64_t *)table->data;
    for (; count--; event++) {
        if (event->kind != BW_CONSOLE) {
            continue;
        }
        if (matched == table->len || rows[matched] != event->time ||
            rows[matched + 1] != event->value) {
            bw_fail(BW_DAMAGED, event->time,
                    "the console table differs from the byte that the guest sent, %#" PRIx64,
                    event->value);
        }
        matched += 2;
    }
    if (matched < table->len) {
        bw_fail(BW_DAMAGED, rows[matched], "the console table has a byte that was never sent");
    }
}
