#include "engine/qemu.h"

#include "engine/format/waypoint.h"
#include "engine/machine/clock.h"
#include "engine/machine/memory/usage.h"
#include "engine/machine/tcg/steps.h"
#include "engine/passes/sections.h"
#include "engine/passes/timing/untimed_events.h"
#include "engine/passes/timing/waypoint_contents.h"
#include "engine/passes/timing/waypoint_maker.h"
#include "engine/play/file/failure.h"
#include "engine/play/snapshots.h"

/* Past this, an interval keeps only every second waypoint. They are in memory until its end. */
#define MOST_BYTES (64 * MiB)

typedef struct Waypoint {
    uint64_t time;
    /* How many events were timed before it. */
    unsigned events;
    /* Of the leg that ends here, encoded. */
    GByteArray *summary;
    /* Packed. */
    BwCheckpoint state;
    GArray *pages;
} Waypoint;

static Waypoint made[BW_MOST_WAYPOINTS];
static size_t count;
static uint64_t spacing;
/* What the waypoints that were dropped have left to the summary of the next one. */
static BwSummary inherited;

static void add_to_summary(BwSummary *summary, const BwSummary *part)
{
    for (size_t i = 0; i < ARRAY_SIZE(part->outside_words); i++) {
        summary->outside_words[i] |= part->outside_words[i];
    }
    g_array_append_vals(summary->pages, part->pages->data, part->pages->len);
}

static BwSummary empty_summary(void)
{
    return (BwSummary){.pages = g_array_new(false, false, sizeof(BwUsedPage))};
}

static void inherit(const GByteArray *encoded)
{
    BwSummary part = empty_summary();

    bw_summary_decode(encoded, &part);
    add_to_summary(&inherited, &part);
    g_array_unref(part.pages);
}

static BwSummary take_inherited(void)
{
    BwSummary summary = inherited;

    inherited = empty_summary();
    return summary;
}

static BwSummary take_usage(void)
{
    BwSummary summary = bw_usage_take(), rest = take_inherited();

    add_to_summary(&summary, &rest);
    g_array_unref(rest.pages);
    return summary;
}

static GByteArray *encoded(BwSummary summary)
{
    return g_bytes_unref_to_array(bw_summary_encode(summary));
}

static void drop(Waypoint *waypoint)
{
    inherit(waypoint->summary);
    g_byte_array_unref(waypoint->summary);
    bw_checkpoint_clear(&waypoint->state);
    bw_waypoint_contents_release(waypoint->pages);
}

void bw_waypoint_maker_drop_after(uint64_t time)
{
    while (count && made[count - 1].time > time) {
        drop(&made[--count]);
    }
}

void bw_waypoint_maker_begin(uint64_t steps)
{
    bw_waypoint_maker_drop_after(0);
    g_clear_pointer(&inherited.pages, g_array_unref);
    inherited = empty_summary();
    spacing = steps;
    bw_waypoint_contents_begin();
}

static size_t bytes_made(void)
{
    size_t bytes = bw_waypoint_contents_bytes();

    for (const Waypoint *one = made; one < made + count; one++) {
        bytes += one->summary->len + g_bytes_get_size(one->state.cpu) +
                 g_bytes_get_size(one->state.tlb) + g_bytes_get_size(one->state.map);
    }
    return bytes;
}

static void thin_out(void)
{
    BwSummary after_last = take_inherited();

    for (size_t i = 0; i < count; i++) {
        if (i % 2) {
            inherit(made[i].summary);
            g_byte_array_unref(made[i].summary);
            made[i].summary = encoded(take_inherited());
            made[i / 2] = made[i];
        } else {
            drop(&made[i]);
        }
    }
    add_to_summary(&inherited, &after_last);
    g_array_unref(after_last.pages);
    count /= 2;
    spacing *= 2;
}

static GBytes *packed(GBytes *bytes)
{
    return bw_pack(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
}

static void make_waypoint(void)
{
    const GArray *timed = bw_timed_so_far();
    BwSnapshot now = {0};
    BW_DEFER(bw_snapshot_clear, &now);
    GByteArray *summary;

    for (unsigned i = count ? made[count - 1].events : 0; i < timed->len; i++) {
        bw_usage_note_event(&g_array_index(timed, BwEvent, i));
    }
    /* In this order, since a capture empties the soft TLBs for the next summary. */
    summary = encoded(take_usage());
    now = bw_snapshot_capture();
    made[count++] = (Waypoint){
        .time = now.time,
        .events = timed->len,
        .summary = summary,
        .state = {packed(now.state.cpu), packed(now.state.tlb), packed(now.state.map)},
        .pages = bw_waypoint_contents_add(now.overlay),
    };
    while (count == BW_MOST_WAYPOINTS || (count && bytes_made() > MOST_BYTES)) {
        thin_out();
    }
}

static uint64_t next_due(void)
{
    return (count ? made[count - 1].time : 0) + spacing;
}

void bw_run_with_waypoints(uint64_t limit)
{
    if (bw_now() >= next_due()) {
        make_waypoint();
    }
    bw_run(CLAMP(next_due(), bw_now() + 1, limit));
}

BwSummary bw_waypoint_maker_whole_summary(void)
{
    for (size_t i = 0; i < count; i++) {
        inherit(made[i].summary);
    }
    return take_usage();
}

size_t bw_waypoints_made(void)
{
    return count;
}

void bw_waypoint_maker_report(GByteArray *out)
{
    for (const Waypoint *one = made; one < made + count; one++) {
        GBytes *parts[] = {one->state.cpu, one->state.tlb, one->state.map};

        bw_add_section(out, &one->time, sizeof(one->time));
        bw_add_packed_section(out, one->summary->data, one->summary->len);
        for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
            bw_add_section(out, g_bytes_get_data(parts[i], NULL), g_bytes_get_size(parts[i]));
        }
        bw_add_packed_section(out, one->pages->data, one->pages->len * sizeof(BwWaypointPage));
    }
    bw_waypoint_contents_report(out);
}
