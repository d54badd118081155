#include "engine/qemu.h"

#include "engine/debug/pruning.h"
#include "engine/debug/run.h"
#include "engine/machine/clock.h"
#include "engine/machine/memory/ram.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/file/waypoints.h"
#include "engine/play/player.h"
#include "engine/play/snapshots.h"

/* A run looks for an interruption every few milliseconds. */
#define STEPS_BETWEEN_POLLS 500000

/* A run leaves snapshots on its way for the step back from its hit, in a twentieth of its time. */
#define RUN_PER_SNAPSHOT 20
#define STEPS_BETWEEN_SNAPSHOTS 20000
/* What a written page costs after a snapshot, if it is written again and must then be saved. */
#define LATER_NS_FOR_A_PAGE 1500

static bool (*is_interrupted)(void);

void bw_run_poll_with(bool (*interrupted)(void))
{
    is_interrupted = interrupted;
}

static void leave_snapshot_if_cheap(void)
{
    static int64_t due_ns;
    int64_t began_ns = get_clock();

    if (bw_player_keeps_snapshots() && began_ns >= due_ns &&
        bw_snapshot_before(bw_now()) < bw_now()) {
        int64_t later_ns = (int64_t)bw_ram_written()->len * LATER_NS_FOR_A_PAGE;

        bw_snapshot_take();
        due_ns = began_ns + (get_clock() - began_ns + later_ns) * RUN_PER_SNAPSHOT;
    }
}

static void disarm(void *opaque G_GNUC_UNUSED)
{
    bw_stops_disarm();
}

/* Runs to the next hit. `polled` is the time of the last look for an interruption. */
static BwHit run_armed(uint64_t limit, uint64_t breakpoints_from, uint64_t *polled)
{
    BwHit hit = {.kind = BW_STOP_LIMIT};
    BW_DEFER(disarm, NULL);

    bw_stops_arm(breakpoints_from);
    while (bw_now() < limit && hit.kind == BW_STOP_LIMIT) {
        bw_player_advance_or_pause(limit, bw_now() + STEPS_BETWEEN_SNAPSHOTS);
        if (bw_stops_hit()) {
            hit = *bw_stops_hit();
        } else if (bw_now() < limit) {
            leave_snapshot_if_cheap();
            if (bw_now() - *polled >= STEPS_BETWEEN_POLLS) {
                *polled = bw_now();
                hit.kind = is_interrupted() ? BW_STOP_INTERRUPTED : BW_STOP_LIMIT;
            }
        }
    }
    return hit;
}

static BwHit last_hit_between(uint64_t start, uint64_t end)
{
    BwHit last = {.kind = BW_STOP_LIMIT};
    uint64_t breakpoints_from = start, polled = start;

    bw_player_seek(start);
    while (bw_now() < end && last.kind != BW_STOP_INTERRUPTED) {
        BwHit hit = run_armed(end, breakpoints_from, &polled);

        if (hit.kind != BW_STOP_LIMIT) {
            last = hit;
            breakpoints_from = hit.time + 1;
        }
    }
    return last;
}

/* The hit's time is where the run ends, whatever its kind. */
static BwHit search_backwards(uint64_t from, uint64_t limit)
{
    BwHit hit = {.kind = BW_STOP_LIMIT};
    uint64_t end = bw_stops_any() ? from : limit;

    while (end > limit && hit.kind == BW_STOP_LIMIT) {
        uint64_t start = MAX(limit, bw_snapshot_before(end - 1));

        hit = last_hit_between(start, end);
        if (hit.kind == BW_STOP_LIMIT) {
            end = start;
            hit.kind = end > limit && is_interrupted() ? BW_STOP_INTERRUPTED : hit.kind;
        } else if (hit.kind != BW_STOP_INTERRUPTED) {
            end = hit.time;
        }
    }
    hit.time = end;
    return hit;
}

BwHit bw_find_stop(uint64_t from, uint64_t limit, bool from_counts)
{
    uint64_t polled = from;
    BwHit hit;

    if (limit < from) {
        return search_backwards(from, limit);
    }
    bw_player_seek(from);
    hit = run_armed(limit, from + !from_counts, &polled);
    hit.time = bw_now();
    return hit;
}

BwHit bw_run_to_stop(uint64_t limit)
{
    uint64_t polled = bw_now();
    BwHit hit;

    if (limit >= bw_now()) {
        return run_armed(limit, bw_now() + 1, &polled);
    }
    hit = search_backwards(bw_now(), limit);
    bw_player_seek(hit.time);
    return hit;
}

/* The part of a run that lies in the leg that it is about to go through. */
static BwSpan next_part(uint64_t from, uint64_t limit)
{
    BwSpan leg = bw_leg_at(from - (limit < from));

    return (BwSpan){from, limit < from ? MAX(limit, leg.start) : MIN(limit, leg.end)};
}

static bool may_hit_in(BwSpan part)
{
    return bw_pruning_may_hit_in_leg(MIN(part.start, part.end));
}

BwHit bw_skip_to_stop(uint64_t limit)
{
    BwHit hit = {.kind = BW_STOP_LIMIT, .time = bw_now()};
    uint64_t origin = bw_now();

    while (hit.kind == BW_STOP_LIMIT && hit.time != limit) {
        BwSpan part = next_part(hit.time, limit);

        if (bw_stops_any() && (!bw_player_keeps_snapshots() || may_hit_in(part))) {
            hit = bw_find_stop(part.start, part.end, part.start != origin);
        } else {
            hit.time = part.end;
        }
        if (hit.kind == BW_STOP_LIMIT && hit.time != limit && is_interrupted()) {
            hit.kind = BW_STOP_INTERRUPTED;
        }
    }
    bw_player_seek(hit.time);
    return hit;
}

void bw_list_stop_candidates(uint64_t from, uint64_t limit, uint64_t most, GByteArray *out)
{
    while (from != limit && most && bw_pruning_may_hit()) {
        BwSpan part = next_part(from, limit);

        if (may_hit_in(part)) {
            g_byte_array_append(out, (uint8_t *)&part, sizeof(part));
            most--;
        }
        from = part.end;
    }
}
