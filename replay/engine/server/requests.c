#include "engine/qemu.h"

#include "engine/debug/inspect.h"
#include "engine/debug/run.h"
#include "engine/debug/step_over.h"
#include "engine/machine/mmu/walk.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/machine/tcg/state.h"
#include "engine/machine/tcg/steps.h"
#include "engine/passes/cuts/cuts.h"
#include "engine/passes/events/event_list.h"
#include "engine/passes/index/origins.h"
#include "engine/passes/index/survey.h"
#include "engine/passes/index/touches.h"
#include "engine/passes/stale/blame.h"
#include "engine/passes/stale/first_uses.h"
#include "engine/passes/stale/verdicts.h"
#include "engine/passes/timing/timing.h"
#include "engine/passes/trace/filter.h"
#include "engine/passes/trace/trace.h"
#include "engine/play/file/database.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"
#include "engine/process/watchdog.h"
#include "engine/server/channel.h"
#include "engine/server/requests.h"

/* Asks a run to stop, and has no reply. It may come too late, and is then ignored. */
#define INTERRUPT 0

static const char *recording_path;
static GByteArray *request, *reply;

static uint64_t argument(size_t index)
{
    if ((index + 1) * 8 > request->len) {
        bw_fail(BW_REFUSED, 0, "the request is too short");
    }
    return ldq_le_p(request->data + index * 8);
}

static uint64_t argument_up_to(size_t index, int64_t most)
{
    if (most < 0 || argument(index) > (uint64_t)most) {
        bw_fail(BW_REFUSED, 0, "%" PRIu64 " is past the end", argument(index));
    }
    return argument(index);
}

static uint64_t time_at(size_t index)
{
    if (argument(index) < bw_checkpoint_time(bw_first_checkpoint())) {
        bw_reader_fail_dropped(argument(index));
    }
    return argument_up_to(index, bw_checkpoint_time(bw_last_checkpoint()));
}

static uint64_t time_argument(void)
{
    return time_at(0);
}

/* A limit may have been the start a moment ago, and then stands for the start. */
static uint64_t limit_at(size_t index)
{
    return MAX(argument_up_to(index, bw_checkpoint_time(bw_last_checkpoint())),
               bw_checkpoint_time(bw_first_checkpoint()));
}

static uint32_t checkpoint_up_to(int64_t most)
{
    if (argument(0) < bw_first_checkpoint()) {
        bw_reader_fail_dropped(bw_checkpoint_time(bw_first_checkpoint()) - 1);
    }
    return argument_up_to(0, most);
}

static uint32_t interval_argument(void)
{
    return checkpoint_up_to((int64_t)bw_last_checkpoint() - 1);
}

/* The records that follow the first argument. */
#define RECORDS(type) (const type *)(request->data + 8), (request->len - 8) / sizeof(type)

static void answer(const void *data, size_t size)
{
    g_byte_array_append(reply, data, size);
}

static void answer_number(uint64_t number)
{
    answer(&number, sizeof(number));
}

static void on_open(void)
{
    char *layout = bw_state_layout();
    BW_DEFER(g_free, layout);

    bw_player_open(recording_path);
    answer(layout, strlen(layout));
}

static void on_seek(void)
{
    /* Going to the request's time was all of it. */
}

static void answer_hit(BwHit hit)
{
    answer_number(hit.time);
    answer_number(hit.kind);
    answer_number(hit.address);
    answer_number(hit.writer);
}

static void answer_stop(BwHit hit)
{
    hit.time = bw_now();
    answer_hit(hit);
}

static void on_run(void)
{
    uint64_t limit = limit_at(0);

    bw_stops_set(RECORDS(uint8_t), NULL, 0);
    answer_stop(bw_run_to_stop(limit));
}

static void on_step_over(void)
{
    bool backwards = argument(0);

    bw_stops_set(RECORDS(uint8_t), NULL, 0);
    answer_stop(backwards ? bw_step_over_backwards() : bw_step_over_forwards());
}

static void on_frames(void)
{
    argument(0);
    bw_stops_set(RECORDS(uint8_t), NULL, 0);
    bw_stops_frames(reply);
}

/* Two times and a number come first, and then the frames after their count, and the triggers. */
static void set_stops_of_search(void)
{
    const size_t header = 4;
    size_t frames = argument_up_to(3, request->len / 8 - header);
    const uint8_t *triggers = request->data + (header + frames) * 8;

    bw_stops_set(triggers, request->data + request->len - triggers,
                 (const uint64_t *)request->data + header, frames);
}

static void on_candidates(void)
{
    set_stops_of_search();
    bw_list_stop_candidates(limit_at(0), limit_at(1), argument(2), reply);
}

static void on_search(void)
{
    set_stops_of_search();
    answer_hit(bw_find_stop(time_argument(), limit_at(1), argument(2)));
}

static void on_snapshots(void)
{
    bw_player_keep_snapshots(argument(0));
}

static void on_state(void)
{
    GBytes *state = bw_state_save();
    BW_DEFER(g_bytes_unref, state);

    answer(g_bytes_get_data(state, NULL), g_bytes_get_size(state));
}

static void on_read(void)
{
    bw_read_memory(argument(0), argument_up_to(1, GiB), argument(2), reply);
}

static void on_walk(void)
{
    BwRoot root = bw_current_root();

    if (root.paging != BW_PAGING_OFF) {
        BwWalk walk = bw_walk(root, argument(0), true);

        answer(walk.entries, walk.count * sizeof(BwEntry));
    }
}

static void on_translate(void)
{
    BwRoot root = bw_current_root();
    uint64_t paddr;

    if (request->len > 8) {
        root.table = argument(1);
    }
    if (bw_translate_in(root, argument(0), &paddr)) {
        answer_number(paddr);
    }
}

static void on_long_mode(void)
{
    answer_number(!!(bw_env->features[FEAT_8000_0001_EDX] & CPUID_EXT2_LM));
}

static void on_digest(void)
{
    BwHash digest = bw_inspect_digest();

    answer(&digest, sizeof(digest));
}

static void on_scramble(void)
{
    bw_blocks_scramble(argument(0));
}

static void on_verify(void)
{
    bw_player_verify(checkpoint_up_to(bw_last_checkpoint()));
}

static void on_events(void)
{
    bool with_exceptions = request->len > 4 * 8 && argument(4);

    bw_list_events(interval_argument(), argument(1), argument(2), argument(3), with_exceptions,
                   reply);
}

static void on_survey(void)
{
    uint32_t interval = interval_argument();

    bw_survey(interval, RECORDS(BwIdleRoot), reply);
}

static void on_bridge(void)
{
    uint32_t interval = interval_argument();

    bw_survey_without_replay(interval, RECORDS(BwIdleRoot), reply);
}

static void on_origins(void)
{
    uint32_t interval = interval_argument();

    bw_find_origins(interval, RECORDS(BwBirth), reply);
}

static void on_time_interval(void)
{
    bw_time_interval(argument_up_to(0, UINT32_MAX - 1), reply);
}

static void on_tlb(void)
{
    bw_list_tlb(request->len ? &(uint64_t){argument(0)} : NULL, reply);
}

static void on_stale_uses(void)
{
    bw_stale_first_uses(interval_argument(), argument(1), reply);
}

static void on_stale_blame(void)
{
    uint32_t interval = interval_argument();
    uint64_t until = argument(1);

    g_byte_array_remove_range(request, 0, 8);
    bw_stale_blame(interval, until, RECORDS(BwSuspect), reply);
}

static void on_stale_verdicts(void)
{
    interval_argument();
    bw_stale_verdicts(request->data, request->len, reply);
}

static void on_touches(void)
{
    bw_list_touches(time_argument(), reply);
}

static void on_trace(void)
{
    uint64_t until = time_argument(), enough = argument_up_to(1, 1 << 24);
    bool with_columns = argument(2);

    bw_filter_set(request->data + 3 * 8, request->len - 3 * 8);
    bw_trace(until, MAX(enough, 1), with_columns, reply);
}

static void on_trace_candidates(void)
{
    uint64_t until = argument_up_to(1, bw_checkpoint_time(bw_last_checkpoint()));

    bw_filter_set(request->data + 2 * 8, request->len - 2 * 8);
    bw_trace_list_candidates(time_argument(), until, reply);
}

static void on_cut_checkpoint(void)
{
    bw_cut_checkpoint(reply);
}

static void on_cut_log(void)
{
    bw_cut_log(time_at(0), time_at(1), reply);
}

/* By request code. */
static const struct {
    void (*handle)(void);
    /* Whether the request starts with the time that it is about. */
    bool timed;
} handlers[] = {
    [1] = {on_open, false},
    [2] = {on_seek, true},
    [3] = {on_run, true},
    [4] = {on_state, true},
    [5] = {on_read, true},
    [6] = {on_walk, true},
    [7] = {on_digest, true},
    [8] = {on_scramble, false},
    [9] = {on_verify, false},
    [10] = {on_events, false},
    [11] = {on_survey, false},
    [12] = {on_origins, false},
    [13] = {on_time_interval, false},
    [14] = {on_step_over, true},
    [15] = {on_tlb, true},
    [16] = {on_stale_uses, false},
    [17] = {on_stale_blame, false},
    [18] = {on_touches, true},
    [19] = {on_frames, true},
    [20] = {on_candidates, false},
    [21] = {on_search, false},
    [22] = {on_snapshots, false},
    [23] = {on_bridge, false},
    [24] = {on_trace, true},
    [25] = {on_trace_candidates, false},
    [26] = {on_cut_checkpoint, true},
    [27] = {on_cut_log, false},
    [28] = {on_translate, true},
    [29] = {on_long_mode, false},
    [30] = {on_stale_verdicts, false},
};

static void dispatch(void *its_code)
{
    uint32_t code = GPOINTER_TO_UINT(its_code);

    if (code >= ARRAY_SIZE(handlers)) {
        bw_fail(BW_REFUSED, 0, "request %u is unknown", code);
    }
    bw_reader_refresh();
    if (handlers[code].timed) {
        bw_player_seek(time_argument());
        g_byte_array_remove_range(request, 0, 8);
    }
    handlers[code].handle();
}

static BwStatus handle(uint32_t code)
{
    g_byte_array_set_size(reply, 0);
    if (bw_try(dispatch, GUINT_TO_POINTER(code)) == BW_OK) {
        return BW_OK;
    }
    bw_player_distrust_state();
    g_byte_array_set_size(reply, 0);
    answer_number(bw_failure.time);
    answer(bw_failure.message, strlen(bw_failure.message));
    return bw_failure.status;
}

void bw_serve(const char *path, int channel_fd)
{
    recording_path = path;
    request = g_byte_array_new();
    reply = g_byte_array_new();
    bw_channel_open(channel_fd);
    /* QEMU resets the CPU before it lets it run. */
    while (!cpu_can_run(bw_cpu)) {
        qemu_cond_wait_bql(bw_cpu->halt_cond);
        qemu_wait_io_event_common(bw_cpu);
    }
    bql_unlock();
    for (;;) {
        uint32_t code = bw_channel_receive(request);
        BwStatus status;

        if (code == INTERRUPT) {
            continue;
        }
        bw_watchdog_begin_work();
        rcu_read_lock();
        status = handle(code);
        rcu_read_unlock();
        bw_database_release();
        bw_watchdog_end_work();
        bw_channel_send(status, reply);
        /* QEMU queues a flush of the soft TLB for each change of the memory map. */
        if (!cpu_work_list_empty(bw_cpu)) {
            BQL_LOCK_GUARD();
            qemu_wait_io_event_common(bw_cpu);
        }
    }
}
