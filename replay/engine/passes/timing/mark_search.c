#include "engine/qemu.h"

#include "engine/format/mark.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/machine/tcg/state.h"
#include "engine/machine/tcg/steps.h"
#include "engine/passes/timing/mark_search.h"
#include "engine/passes/timing/untimed_events.h"
#include "engine/passes/timing/waypoint_maker.h"
#include "engine/play/effects.h"
#include "engine/play/file/failure.h"
#include "engine/play/snapshots.h"

/*
 * Once a point differs only in what looks like flags, a rival must be in the same loop, and its
 * counter can be off only by the bits that the blur ignores.
 */
#define LONGEST_LOOP 100000
#define MOST_RIVALS (BW_UNSURE_FLAGS + 1)

/* How far a point is from the mark: any difference that is not in flags outweighs all that are. */
typedef uint64_t Distance;
#define IN_FLAGS ((Distance)1)
#define BEYOND_FLAGS ((Distance)1 << 32)
#define NO_CANDIDATE UINT64_MAX

/* A marked page, with its hash in the replay. From its second look on, it has a copy to go by. */
typedef struct Page {
    BwMarkedPage marked;
    const uint8_t *flags_words;
    BwPageHash ours;
    uint64_t looks;
    BwTrackedPage *copy;
} Page;

static struct {
    bool active, armed, found;
    BwEvent logged;
    BwMark *mark;
    Page *pages;
    size_t page_count;
    /* The number of untimed events that must be taken first. KVM may have made the rest early. */
    unsigned ready_index;
    uint64_t looked_until, limit, likely_limit;
    struct {
        Distance distance;
        uint64_t time, signature, rivals;
        bool tied;
    } best;
    /* At the first candidate. */
    BwSnapshot snapshot;
    BwUntimedPosition position;
    sigjmp_buf overrun;
    char *obstacle;
} search;

static void rehash(Page *page)
{
    const uint64_t *words;

    bw_pages_need(page->marked.page * BW_PAGE_SIZE);
    words = (const uint64_t *)bw_ram_host(page->marked.page * BW_PAGE_SIZE);
    if (!page->looks++) {
        page->ours = bw_hash_page(words);
        return;
    }
    page->copy = page->copy ?: g_new0(BwTrackedPage, 1);
    bw_track_page(page->copy, words);
    page->ours = page->copy->hash;
}

/* KVM may have walked for the next instruction before it stopped. Doing this twice undoes it. */
static void toggle_early_bits(void)
{
    for (unsigned ahead = 0; ahead < bw_untimed_leading_writes(); ahead++) {
        const BwEvent *write = bw_untimed_event(ahead);
        uint8_t *entry = write->kind == BW_MMU ? bw_map_host(write->address) : NULL;

        if (entry) {
            *entry ^= write->value;
        }
    }
}

/* Stops counting past `enough`. `signature` tells points of one distance apart. */
static Distance memory_distance(Distance distance, Distance enough, uint64_t *signature)
{
    toggle_early_bits();
    for (size_t i = 0; i < search.page_count && distance <= enough; i++) {
        Page *page = &search.pages[i];

        rehash(page);
        *signature += page->ours.exact;
        if (page->ours.exact == page->marked.hash.exact) {
            continue;
        }
        distance += IN_FLAGS;
        if (page->ours.blurred == page->marked.hash.blurred) {
            const void *ours = bw_ram_host(page->marked.page * BW_PAGE_SIZE);

            distance += bw_count_differing_words(page->flags_words, page->marked.flags_words, ours);
        } else {
            Page first = search.pages[0];

            /* It will most likely rule out the next point too. */
            distance += BEYOND_FLAGS;
            search.pages[0] = *page;
            *page = first;
        }
    }
    toggle_early_bits();
    if (distance <= enough && bw_vector_hash() != search.mark->vector_hash) {
        *signature += bw_vector_hash();
        distance += BEYOND_FLAGS;
    }
    return distance;
}

static bool registers_may_match(void)
{
    uint64_t differing = 0;

    for (unsigned i = 0; i < CPU_NB_REGS; i++) {
        differing |= bw_env->regs[i] ^ search.mark->regs[i];
    }
    return !(differing & ~BW_UNSURE_FLAGS) && bw_env->cr[3] == search.mark->cr3 &&
           !((bw_env->eflags ^ search.mark->rflags) & ~(BW_UNSURE_FLAGS | DF_MASK)) &&
           !((bw_env->df ^ search.mark->rflags) & DF_MASK);
}

/* Returns whether the point is closer than any before it. */
static bool weigh_point(uint64_t time)
{
    Distance distance = 0, enough = search.best.distance - search.best.tied;
    uint64_t signature = 0;

    for (unsigned i = 0; i < CPU_NB_REGS; i++) {
        if (bw_env->regs[i] != search.mark->regs[i]) {
            bool in_flags = bw_blur(bw_env->regs[i]) == bw_blur(search.mark->regs[i]);

            distance += IN_FLAGS + (in_flags ? 0 : BEYOND_FLAGS);
            signature = signature * 31 + bw_env->regs[i];
        }
    }
    if (search.mark->kind == BW_MARK_FORCED) {
        distance = memory_distance(distance, enough, &signature);
    }
    if (distance >= search.best.distance) {
        /* Only a forced exit can be anywhere but at the first of equal points. */
        search.best.tied |= distance == search.best.distance &&
                            signature != search.best.signature &&
                            search.mark->kind == BW_MARK_FORCED;
        return false;
    }
    search.best = (typeof(search.best)){distance, time, signature, 0, false};
    return true;
}

bool bw_mark_search_breaks_at(uint64_t pc, uint64_t time)
{
    bool closer;

    if (!search.active || pc != search.mark->pc || time < search.looked_until) {
        return false;
    }
    if (!registers_may_match() || bw_untimed_position().events_taken < search.ready_index) {
        /* The loop goes on, and a counter in a register can be many rounds from its next rival. */
        if (search.best.distance < BEYOND_FLAGS) {
            search.limit = MAX(search.limit, MIN(time + LONGEST_LOOP, search.likely_limit));
        }
        return false;
    }
    search.looked_until = time + 1;
    closer = weigh_point(time);
    search.found = !search.best.distance;
    if (search.best.distance >= BEYOND_FLAGS) {
        search.limit = MAX(time, search.likely_limit);
    } else {
        search.limit = search.best.rivals++ < MOST_RIVALS ? time + LONGEST_LOOP : time;
    }
    return search.found || (closer && !search.snapshot.overlay) || search.limit == time;
}

void bw_mark_search_overrun(const BwEvent *made)
{
    if (!search.mark) {
        bw_fail(BW_DIVERGED, made->time, "the replay makes %s, which is not in the recording",
                bw_event_describe(made).text);
    }
    search.obstacle = g_strdup(bw_event_describe(made).text);
    bw_clean_up_after_jump();
    siglongjmp(search.overrun, 1);
}

void bw_mark_search_abandon(void)
{
    if (search.armed) {
        bw_blocks_arm_one(search.mark->pc, search.mark->code_offset, false);
    }
    for (size_t i = 0; i < search.page_count; i++) {
        g_free(search.pages[i].copy);
    }
    g_free(search.pages);
    g_free(search.mark);
    g_free(search.obstacle);
    bw_snapshot_clear(&search.snapshot);
    memset(&search, 0, sizeof(search));
}

static void read_pages(const uint8_t *data, size_t size)
{
    const uint8_t *end = data + size;

    search.pages = g_new0(Page, size / sizeof(BwMarkedPage));
    while (end - data >= (ptrdiff_t)sizeof(BwMarkedPage)) {
        Page *page = &search.pages[search.page_count++];

        memcpy(&page->marked, data, sizeof(page->marked));
        if (page->marked.page >= bw_ram_size() >> BW_PAGE_BITS) {
            bw_fail(BW_DAMAGED, 0, "%s names a page outside RAM",
                    bw_event_describe(&search.logged).text);
        }
        page->flags_words = data + sizeof(page->marked);
        if (page->marked.flags_words >
            MIN((end - page->flags_words) / sizeof(BwFlagsWord), BW_MOST_FLAGS_WORDS)) {
            break;
        }
        data = page->flags_words + page->marked.flags_words * sizeof(BwFlagsWord);
    }
    if (data != end) {
        bw_fail(BW_DAMAGED, 0, "%s is malformed", bw_event_describe(&search.logged).text);
    }
}

/* A walk for the next instruction, or a fill for an access that only the hardware made. */
static bool may_be_left_at(const BwEvent *mark, const BwEvent *event)
{
    return (event->rip == mark->rip && event->landmark == mark->landmark) ||
           (event->kind == BW_FILL && !bw_is_new_root(event));
}

static void begin(uint64_t since)
{
    unsigned writes = bw_untimed_leading_writes();
    const BwEvent *logged = bw_untimed_event(writes);

    if (logged->size < sizeof(BwMark)) {
        bw_fail(BW_DAMAGED, 0, "%s is malformed", bw_event_describe(logged).text);
    }
    search.logged = *logged;
    search.mark = g_memdup2(logged->data, logged->size);
    read_pages((const uint8_t *)(search.mark + 1), logged->size - sizeof(BwMark));
    while (writes && may_be_left_at(logged, bw_untimed_event(writes - 1))) {
        writes--;
    }
    search.ready_index = bw_untimed_position().events_taken + writes;
    search.limit = since + BW_MOST_STEPS_IN(logged->value);
    search.likely_limit = since + MIN(search.mark->likely_steps, BW_MOST_STEPS_IN(logged->value));
    search.best.distance = NO_CANDIDATE;
}

static void run_to(uint64_t limit)
{
    bw_clear_attention();
    bw_run_with_waypoints(limit);
}

static void look_for_point(void)
{
    search.active = true;
    bw_mark_search_breaks_at(bw_linear(bw_env->eip), bw_now());
    /* Most marks come right after an event, and need no code to be translated anew. */
    if (search.mark->kind == BW_MARK_PROMPT && search.best.distance < BEYOND_FLAGS) {
        search.found = true;
    }
    while (!search.found && !bw_cpu->halted && bw_now() < search.limit) {
        if (!search.armed) {
            bw_blocks_arm_one(search.mark->pc, search.mark->code_offset, search.armed = true);
        }
        if (search.best.distance != NO_CANDIDATE && !search.snapshot.overlay) {
            search.snapshot = bw_snapshot_capture();
            search.position = bw_untimed_position();
        }
        run_to(search.limit);
    }
}

static void settle_for_closest(uint32_t interval)
{
    if (search.best.tied) {
        bw_fail(BW_DIVERGED, search.snapshot.time, "several points are equally close to %s",
                bw_event_describe(&search.logged).text);
    }
    search.active = false;
    if (search.snapshot.overlay) {
        bw_snapshot_restore(&search.snapshot, interval);
        bw_untimed_rewind(search.position);
        bw_waypoint_maker_drop_after(bw_now());
    }
    while (bw_now() < search.best.time) {
        run_to(search.best.time);
    }
}

static void look_for_halt(void)
{
    while (!bw_cpu->halted && bw_now() < search.limit) {
        run_to(search.limit);
    }
    search.found = bw_cpu->halted && (search.mark->kind == BW_MARK_SHUTDOWN ||
                                      (bw_env->eip == search.logged.rip && registers_may_match()));
}

void bw_run_to_mark(uint32_t interval, uint64_t since)
{
    const uint64_t start = bw_now();

    begin(since);
    if (!sigsetjmp(search.overrun, 0)) {
        (search.mark->kind >= BW_MARK_HALT ? look_for_halt : look_for_point)();
    }
    if (!search.found && search.best.distance == NO_CANDIDATE) {
        const BwEvent *next = bw_untimed_event(0);

        bw_fail(BW_DIVERGED, start, "the replay never comes to %s; it goes on to %s",
                bw_event_describe(next).text,
                search.obstacle
                    ?: bw_cpu->halted ? "halt"
                                      : "run for too long");
    }
    if (!search.found) {
        settle_for_closest(interval);
    }
    if (bw_untimed_leading_writes()) {
        bw_untimed_play_step(bw_untimed_leading_writes());
    }
    bw_untimed_pass_mark();
    bw_mark_search_abandon();
}
