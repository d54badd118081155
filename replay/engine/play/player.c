#include "engine/qemu.h"

#include "engine/cpu/state.h"
#include "engine/cpu/steps.h"
#include "engine/follow/hardware.h"
#include "engine/index/stores.h"
#include "engine/mmu/coherent.h"
#include "engine/play/board.h"
#include "engine/play/channel.h"
#include "engine/play/failure.h"
#include "engine/play/pages.h"
#include "engine/play/player.h"
#include "engine/play/reader.h"
#include "engine/play/script.h"
#include "engine/play/snapshots.h"
#include "engine/play/stored_pages.h"
#include "engine/trace/accesses.h"
#include "engine/watchdog.h"

/*
 * A seek leaves snapshots this far before its goal, each gap an eighth of the last. Stepping back
 * through any stretch then replays each step a few times only. The smallest gap takes less time
 * to replay than a restore does.
 */
#define WIDEST_GAP ((uint64_t)1 << 21)
#define NARROWEST_GAP 64
#define GAP_RATIO 8

/* A run looks for an interruption every few milliseconds. */
#define STEPS_BETWEEN_POLLS 500000

/* A run leaves snapshots on its way for the step back from its hit, in a twentieth of its time. */
#define RUN_PER_SNAPSHOT 20

static bool state_is_sound, keeps_snapshots = true;

void bw_player_open(const char *path)
{
    g_autoptr(GBytes) model = NULL;

    bw_driver = &bw_script_driver;
    bw_reader_open(path);
    model = bw_reader_cpu_model();
    if (!bw_model_load(model)) {
        bw_fail(BW_DAMAGED, 0, "the CPU's model is malformed");
    }
    bw_board_add_ram(bw_reader_ram_size());
    bw_watchdog_cap_memory(bw_reader_ram_size());
    bw_pages_init();
    bw_on_hardware = bw_reader_made_on_hardware();
    if (bw_on_hardware) {
        bw_coherent_init();
        bw_hardware_init();
    }
}

void bw_player_distrust_state(void)
{
    state_is_sound = false;
    bw_driver = &bw_script_driver;
    bw_stops_disarm();
    bw_stores_abandon();
    bw_accesses_stop();
    bw_snapshots_drop();
}

static void advance_in_interval(uint64_t time)
{
    while (bw_now() < time && !bw_stops_hit()) {
        uint64_t start = bw_now(), own_step = bw_script_next_own_step();

        bw_clear_attention();
        if (own_step == bw_now()) {
            bw_script_play_own_step();
        } else if (bw_cpu->halted) {
            bw_fail(BW_DIVERGED, bw_now(),
                    "the CPU halts at RIP %#" PRIx64 ", but the recording "
                    "goes on",
                    bw_env->eip);
        } else {
            bw_run(MIN(time, own_step));
        }
        bw_script_finish_steps();
        bw_stores_after_step();
        bw_stops_after_steps(start);
    }
}

void bw_player_advance(uint64_t time)
{
    while (bw_now() < time && !bw_stops_hit()) {
        uint32_t next = bw_checkpoint_before(bw_now()) + 1;

        advance_in_interval(MIN(time, bw_checkpoint_time(next)));
        if (bw_now() == bw_checkpoint_time(next)) {
            bw_snapshot_reach_checkpoint(next, NULL);
            bw_watchdog_begin_work();
        }
    }
}

static void restore_before(uint64_t time)
{
    bw_snapshot_restore_before(time);
    state_is_sound = true;
}

void bw_player_seek(uint64_t time)
{
    if (!state_is_sound || bw_now() > time || bw_now() < bw_snapshot_before(time)) {
        restore_before(time);
    }
    for (uint64_t gap = WIDEST_GAP; gap >= NARROWEST_GAP; gap /= GAP_RATIO) {
        if (keeps_snapshots && time - bw_now() >= 2 * gap) {
            bw_player_advance(time - gap);
            bw_snapshot_take();
        }
    }
    bw_player_advance(time);
}

static void leave_snapshot_if_cheap(void)
{
    static int64_t due_ns;
    int64_t began_ns = get_clock();

    if (keeps_snapshots && began_ns >= due_ns && bw_snapshot_before(bw_now()) < bw_now()) {
        bw_snapshot_take();
        due_ns = began_ns + (get_clock() - began_ns) * RUN_PER_SNAPSHOT;
    }
}

/* Runs to the next hit. `polled` is the time of the last look for an interruption. */
static BwHit run_armed(uint64_t limit, uint64_t breakpoints_from, uint64_t *polled)
{
    BwHit hit = {.kind = BW_STOP_LIMIT};

    bw_stops_arm(breakpoints_from);
    while (bw_now() < limit && hit.kind == BW_STOP_LIMIT) {
        bw_player_advance(MIN(limit, *polled + STEPS_BETWEEN_POLLS));
        if (bw_stops_hit()) {
            hit = *bw_stops_hit();
        } else if (bw_now() < limit) {
            *polled = bw_now();
            leave_snapshot_if_cheap();
            hit.kind = bw_channel_interrupted() ? BW_STOP_INTERRUPTED : BW_STOP_LIMIT;
        }
    }
    bw_stops_disarm();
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
            hit.kind = end > limit && bw_channel_interrupted() ? BW_STOP_INTERRUPTED : hit.kind;
        } else if (hit.kind != BW_STOP_INTERRUPTED) {
            end = hit.time;
        }
    }
    hit.time = end;
    return hit;
}

BwHit bw_player_search(uint64_t from, uint64_t limit, bool from_counts)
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

BwHit bw_player_run(uint64_t limit)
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

void bw_player_list_candidates(uint64_t from, uint64_t limit, uint64_t most, GByteArray *out)
{
    while (from != limit && most) {
        uint32_t interval = bw_checkpoint_before(from - (limit < from));
        uint64_t part[] = {from, limit < from ? MAX(limit, bw_checkpoint_time(interval))
                                              : MIN(limit, bw_checkpoint_time(interval + 1))};

        if (bw_stops_may_hit_in(interval)) {
            g_byte_array_append(out, (uint8_t *)part, sizeof(part));
            most--;
        }
        from = part[1];
    }
}

void bw_player_keep_snapshots(bool keep)
{
    keeps_snapshots = keep;
    bw_snapshots_drop();
}

void bw_player_verify(uint32_t interval)
{
    /* A page that the last interval made by itself would hide the damage to its stored content. */
    if (!state_is_sound) {
        bw_pages_forget();
    }
    restore_before(bw_checkpoint_time(interval));
    if (interval == bw_first_checkpoint()) {
        bw_audit_stored_pages(interval);
    }
    if (interval < bw_last_checkpoint()) {
        bw_player_advance(bw_checkpoint_time(interval + 1));
        bw_audit_stored_pages(interval + 1);
        bw_script_audit_console(interval);
        bw_read_summary(interval);
    }
}
