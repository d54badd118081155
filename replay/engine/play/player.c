#include "engine/qemu.h"

#include "engine/machine/hardware/host_cpu.h"
#include "engine/machine/memory/card.h"
#include "engine/machine/mmu/coherent_tlb.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/tcg/hardware.h"
#include "engine/machine/tcg/state.h"
#include "engine/machine/tcg/steps.h"
#include "engine/play/board.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/file/stored_pages.h"
#include "engine/play/file/waypoints.h"
#include "engine/play/pages.h"
#include "engine/play/player.h"
#include "engine/play/snapshots.h"
#include "engine/play/timed_events.h"
#include "engine/process/watchdog.h"

/*
 * A seek leaves snapshots this far before its goal, each gap an eighth of the last. Stepping back
 * through any stretch then replays each step a few times only. The smallest gap takes less time
 * to replay than a restore does.
 */
#define WIDEST_GAP ((uint64_t)1 << 30)
#define NARROWEST_GAP 64
#define GAP_RATIO 8

static bool state_is_sound, keeps_snapshots = true;
static uint64_t steps_replayed;

void bw_player_open(const char *path)
{
    GBytes *model;
    uint64_t traits;

    bw_driver = &bw_replay_driver;
    bw_reader_open(path);
    bw_waypoints_open();
    model = bw_reader_cpu_model();
    BW_DEFER(g_bytes_unref, model);
    if (!bw_model_load(model)) {
        bw_fail(BW_DAMAGED, 0, "the CPU's model is malformed");
    }
    bw_board_add_ram(bw_reader_ram_size());
    bw_watchdog_cap_memory(bw_reader_ram_size());
    bw_pages_init();
    if (bw_reader_card_offset() && !bw_card_place(bw_reader_card_offset())) {
        bw_fail(BW_DAMAGED, 0, "the fact 'card' is malformed");
    }
    if ((traits = bw_reader_host_traits())) {
        bw_host_assume(bw_reader_host_name(), traits);
        bw_mxcsr_mask = bw_reader_mxcsr_mask();
    }
    bw_on_hardware = bw_reader_made_on_hardware();
    if (!bw_tlb_choose_model(bw_reader_tlb_model())) {
        bw_fail(BW_DAMAGED, 0, "the fact 'tlb_model' is malformed");
    }
    if (bw_on_hardware) {
        bw_coherent_init();
        bw_hardware_init(bw_reader_mxcsr_mask());
    }
}

void bw_player_leave_recording(void)
{
    state_is_sound = false;
}

void bw_player_distrust_state(void)
{
    state_is_sound = false;
    bw_driver = &bw_replay_driver;
    bw_observe(NULL);
    bw_snapshots_drop();
}

static bool observer_is_done(void)
{
    return bw_observer.is_done && bw_observer.is_done();
}

static void advance_in_interval(uint64_t time, uint64_t pause)
{
    while (bw_now() < MIN(time, pause) && !observer_is_done()) {
        /* It looks no further than one run goes, so those events are then in the host's cache. */
        uint64_t start = bw_now(), own_step = bw_timed_own_step_until(start + UINT16_MAX);

        bw_clear_attention();
        if (own_step == bw_now()) {
            bw_timed_play_own_step();
        } else if (bw_cpu->halted) {
            bw_fail(BW_DIVERGED, bw_now(),
                    "the CPU halts at RIP %#" PRIx64 ", but the recording "
                    "goes on",
                    bw_env->eip);
        } else {
            bw_run(MIN(time, own_step));
        }
        bw_timed_finish_steps();
        steps_replayed += bw_now() - start;
        bw_snapshots_trim();
        BW_NOTIFY(after_steps, start);
    }
}

void bw_player_advance_in_interval(uint64_t time)
{
    advance_in_interval(time, time);
}

uint64_t bw_player_steps_replayed(void)
{
    return steps_replayed;
}

void bw_player_advance_or_pause(uint64_t time, uint64_t pause)
{
    while (bw_now() < MIN(time, pause) && !observer_is_done()) {
        uint32_t next = bw_checkpoint_before(bw_now()) + 1;

        advance_in_interval(MIN(time, bw_checkpoint_time(next)), pause);
        if (bw_now() == bw_checkpoint_time(next)) {
            bw_snapshot_reach_checkpoint(next, NULL);
            bw_watchdog_begin_work();
        }
    }
}

void bw_player_advance(uint64_t time)
{
    bw_player_advance_or_pause(time, time);
}

static void remove_observer(void *opaque G_GNUC_UNUSED)
{
    bw_observe(NULL);
}

void bw_player_observe(const BwObserver *observer, uint64_t until)
{
    BW_DEFER(remove_observer, NULL);

    bw_observe(observer);
    bw_player_advance(until);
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

void bw_player_keep_snapshots(bool keep)
{
    keeps_snapshots = keep;
    bw_snapshots_use_waypoints(keep);
    bw_snapshots_drop();
}

bool bw_player_keeps_snapshots(void)
{
    return keeps_snapshots;
}

static void verify_legs(uint64_t end)
{
    while (bw_leg_at(bw_now()).end < end) {
        bw_read_leg_summary(bw_now());
        bw_player_advance(bw_leg_at(bw_now()).end);
        bw_snapshot_reach_waypoint();
    }
    bw_player_advance(end);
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
        verify_legs(bw_checkpoint_time(interval + 1));
        bw_audit_stored_pages(interval + 1);
        bw_timed_audit_console(interval);
        bw_read_summary(interval);
    }
}
