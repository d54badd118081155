#include "engine/qemu.h"

#include "engine/debug/conditions.h"
#include "engine/debug/copy.h"
#include "engine/debug/inspect.h"
#include "engine/debug/pruning.h"
#include "engine/debug/run.h"
#include "engine/debug/step_over.h"
#include "engine/format/hunt.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/peek.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/mmu/walk.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/machine/tcg/cpus.h"
#include "engine/machine/tcg/state.h"
#include "engine/machine/tcg/steps.h"
#include "engine/passes/calls/calls.h"
#include "engine/passes/calls/readings.h"
#include "engine/passes/calls/transfers.h"
#include "engine/passes/cuts/cuts.h"
#include "engine/passes/disks/blobs.h"
#include "engine/passes/disks/contents.h"
#include "engine/passes/events/event_list.h"
#include "engine/passes/flow/register_writers.h"
#include "engine/passes/flow/step_report.h"
#include "engine/passes/index/origins.h"
#include "engine/passes/index/survey.h"
#include "engine/passes/index/touches.h"
#include "engine/passes/index/writes.h"
#include "engine/passes/races/pairs.h"
#include "engine/passes/races/races.h"
#include "engine/passes/screen/changes.h"
#include "engine/passes/screen/picture.h"
#include "engine/passes/screen/text_search.h"
#include "engine/passes/stale/blame.h"
#include "engine/passes/stale/first_uses.h"
#include "engine/passes/stale/listing.h"
#include "engine/passes/stale/verdicts.h"
#include "engine/passes/timing/report.h"
#include "engine/passes/timing/tail_replay.h"
#include "engine/passes/timing/timing.h"
#include "engine/passes/trace/accesses.h"
#include "engine/passes/trace/filter.h"
#include "engine/passes/trace/row_group.h"
#include "engine/passes/trace/trace.h"
#include "engine/play/file/database.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/file/waypoints.h"
#include "engine/play/player.h"
#include "engine/process/watchdog.h"
#include "engine/server/arguments.h"
#include "engine/server/channel.h"
#include "engine/server/protocol.h"
#include "engine/server/requests.h"

typedef struct BwOutcome {
    uint64_t time, kind, address, writer, cpu;
} BwOutcome;

BW_CHECK_ROWS_AND_ENUMS

static const char *recording_path;
/* What a divergence adds to its message, if another version made the recording. */
static char *other_engine;
static GByteArray *payload, *reply;
/* What follows the request's arguments. */
static const uint8_t *records;
static size_t records_size;

#define RECORDS(type) (const type *)records, records_size / sizeof(type)

static void require_size(size_t size, size_t least)
{
    if (size < least) {
        bw_fail(BW_REFUSED, 0, "the request is too short");
    }
}

static void answer(const void *data, size_t size)
{
    g_byte_array_append(reply, data, size);
}

static void answer_number(uint64_t number)
{
    answer(&number, sizeof(number));
}

/*
 * The handlers. That of the request NAME is on_name. It gets a BwNameRequest, unless the request
 * has no argument but `at` and `cpu`. The machine stands at that time already, and that CPU counts
 * as the running one.
 */

static void compare_engines(void)
{
    char *backwalk = bw_reader_version("backwalk");
    BW_DEFER(g_free, backwalk);
    char *qemu = bw_reader_version("qemu");
    BW_DEFER(g_free, qemu);

    if (strcmp(backwalk, BW_VERSION) || strcmp(qemu, QEMU_VERSION)) {
        other_engine = g_strdup_printf("; it was recorded by Backwalk %s with QEMU %s, "
                                       "and replayed by Backwalk %s with QEMU %s",
                                       backwalk, qemu, BW_VERSION, QEMU_VERSION);
    }
}

static void on_open(void)
{
    char *layout = bw_state_layout();
    BW_DEFER(g_free, layout);

    bw_player_open(recording_path);
    compare_engines();
    answer(layout, strlen(layout));
}

static void on_seek(void)
{
}

static void on_cpus(void)
{
    BwRoster roster = bw_cpus_roster();

    answer(&roster, sizeof(roster));
}

static void on_state(void)
{
    GBytes *state = bw_state_save();
    BW_DEFER(g_bytes_unref, state);

    answer(g_bytes_get_data(state, NULL), g_bytes_get_size(state));
}

static void on_has_long_mode(void)
{
    answer_number(!!(bw_env->features[FEAT_8000_0001_EDX] & CPUID_EXT2_LM));
}

static void on_read(const BwReadRequest *request)
{
    bw_read_memory(request->address, bw_checked_up_to(request->size, GiB), request->physical,
                   reply);
}

static void on_walk(const BwWalkRequest *request)
{
    BwRoot root = bw_current_root();

    if (root.paging != BW_PAGING_OFF) {
        BwWalk walk = bw_walk(root, request->vaddr, true);

        answer(walk.entries, walk.count * sizeof(BwEntry));
    }
}

static void on_translate(const BwTranslateRequest *request)
{
    BwRoot root = bw_current_root();
    uint64_t paddr;

    if (request->has_root) {
        root.table = request->root;
    }
    if (bw_translate_in(root, request->vaddr, &paddr)) {
        answer_number(paddr);
    }
}

static void on_tlb(const BwTlbRequest *request)
{
    bw_list_tlb(request->has_vaddr ? &request->vaddr : NULL, reply);
}

static void on_digest(void)
{
    BwHash digest = bw_inspect_digest();

    answer(&digest, sizeof(digest));
}

static void on_memory_map(void)
{
    size_t count;
    const BwMapRange *ranges = bw_map_ranges(&count);

    answer(ranges, count * sizeof(BwMapRange));
}

static void on_pages(const BwPagesRequest *request)
{
    bw_inspect_pages(request->address, bw_checked_up_to(request->count, 1 << 16), reply);
}

static void on_code_pages(const BwCodePagesRequest *request)
{
    bw_inspect_code_pages(bw_checked_interval(request->interval), reply);
}

static void on_events(const BwEventsRequest *request)
{
    bw_list_events(bw_checked_interval(request->interval), request->kinds, request->start,
                   request->end, request->with_exceptions, reply);
}

static void on_video_places(const BwVideoPlacesRequest *request)
{
    bw_list_video_places(request->address, bw_checked_up_to(request->size, MiB), reply);
}

static void on_screen(void)
{
    bw_draw_screen(reply);
}

static void on_screen_changes(const BwScreenChangesRequest *request)
{
    bw_list_screen_changes(bw_checked_interval(request->interval), request->shortest_rest,
                           request->longest_burst, reply);
}

static void on_screen_sightings(const BwScreenSightingsRequest *request)
{
    require_size(records_size, 1);
    bw_search_screen(bw_checked_interval(request->interval), records,
                     bw_checked_up_to(records_size, BW_MOST_TEXT_CELLS), reply);
}

static void answer_hit(BwHit hit)
{
    BwOutcome outcome = {hit.time, hit.kind, hit.address, hit.writer, bw_vcpu->number};

    answer(&outcome, sizeof(outcome));
}

static void answer_stop(BwHit hit)
{
    hit.time = bw_now();
    answer_hit(hit);
}

static void on_run(const BwRunRequest *request)
{
    uint64_t limit = bw_checked_limit(request->limit);

    bw_stops_set(records, records_size, NULL, 0);
    answer_stop(bw_run_to_stop(limit));
}

static void on_step_over(const BwStepOverRequest *request)
{
    uint64_t cpu = request->stepped == BW_ANY_CPU
                       ? BW_ANY_CPU
                       : bw_checked_up_to(request->stepped, BW_MOST_CPUS - 1);

    bw_stops_set(records, records_size, NULL, 0);
    if (request->enters == BW_ENTERING_EVERYTHING) {
        answer_stop(request->backwards ? bw_step_into_backwards(cpu) : bw_step_into_forwards(cpu));
    } else if (request->backwards) {
        answer_stop(bw_step_over_backwards(cpu));
    } else {
        answer_stop(bw_step_over_forwards(cpu, request->enters == BW_ENTERING_EXCEPTIONS));
    }
}

static void on_watched_frames(void)
{
    bw_stops_set(records, records_size, NULL, 0);
    bw_stops_frames(reply);
}

static void on_index_keys(void)
{
    bw_stops_set(records, records_size, NULL, 0);
    bw_pruning_index_keys(reply);
}

static void set_stops_with_frames(uint64_t frame_count)
{
    size_t skipped = 8 * bw_checked_up_to(frame_count, records_size / 8);

    bw_stops_set(records + skipped, records_size - skipped, (const uint64_t *)records, frame_count);
}

static void on_stop_candidates(const BwStopCandidatesRequest *request)
{
    set_stops_with_frames(request->frame_count);
    bw_pruning_rule_out(!request->writes_may_hit, !request->code_may_hit);
    bw_list_stop_candidates(bw_checked_limit(request->start), bw_checked_limit(request->limit),
                            request->most, reply);
}

static void on_search(const BwSearchRequest *request)
{
    set_stops_with_frames(request->frame_count);
    answer_hit(bw_find_stop(bw_checked_time(request->start), bw_checked_limit(request->limit),
                            request->start_counts));
}

static void on_verify(const BwVerifyRequest *request)
{
    /* A recording of no steps has a checkpoint to check, but no interval. */
    bw_verify_with_disks(bw_checked_checkpoint(request->interval));
}

static void on_audit_waypoints(const BwAuditWaypointsRequest *request)
{
    bw_audit_waypoints(bw_checked_interval(request->interval), reply);
}

static void on_steps_replayed(void)
{
    answer_number(bw_player_steps_replayed());
}

static void on_scramble(const BwScrambleRequest *request)
{
    bw_blocks_scramble(request->seed);
}

static void on_keep_snapshots(const BwKeepSnapshotsRequest *request)
{
    bw_player_keep_snapshots(request->keep);
}

static void on_survey(const BwSurveyRequest *request)
{
    uint32_t interval = bw_checked_interval(request->interval);
    const BwIdleRoot *roots = (const BwIdleRoot *)records;
    size_t count = records_size / sizeof(*roots), idle = bw_checked_up_to(request->idle, count);

    if (request->replay) {
        bw_survey(interval, roots, idle, roots + idle, count - idle, reply);
    } else {
        bw_survey_without_replay(interval, roots, idle, reply);
    }
}

static void on_origins(const BwOriginsRequest *request)
{
    bw_find_origins(bw_checked_interval(request->interval), RECORDS(BwBirth), reply);
}

static void on_unite_writes(const BwUniteWritesRequest *request)
{
    BwWritesScope scope = {request->since, request->until, request->first_key, request->end_key};

    bw_unite_writes(&scope, request->keeps_slices, records, records_size, reply);
}

static void on_touches(const BwTouchesRequest *request)
{
    bw_list_touches(bw_checked_time(request->until), reply);
}

static void on_stale_uses(const BwStaleUsesRequest *request)
{
    bw_stale_first_uses(bw_checked_interval(request->interval), request->most_repeats, reply);
}

static void on_stale_blame(const BwStaleBlameRequest *request)
{
    bw_stale_blame(bw_checked_interval(request->interval), request->until, RECORDS(BwSuspect),
                   reply);
}

static void on_stale_verdicts(void)
{
    require_size(records_size, sizeof(BwVerdictRequest));
    bw_checked_interval(((const BwVerdictRequest *)records)->interval);
    bw_stale_verdicts(records, records_size, reply);
}

static void on_trace_candidates(const BwTraceCandidatesRequest *request)
{
    uint64_t until = bw_checked_up_to(request->until, bw_checkpoint_time(bw_last_checkpoint()));

    bw_filter_set(records, records_size);
    bw_trace_list_candidates(bw_checked_time(request->start), until, reply);
}

static void on_trace(const BwTraceRequest *request)
{
    uint64_t until = bw_checked_time(request->until);
    uint64_t enough = bw_checked_up_to(request->enough_rows, 1 << 24);

    bw_filter_set(records, records_size);
    bw_trace(until, MAX(enough, 1), bw_checked_up_to(request->form, BW_TRACE_ROW_GROUP), reply);
}

static void on_races(const BwRacesRequest *request)
{
    bw_find_races(request->start, bw_checked_time(request->until), RECORDS(uint64_t), reply);
}

static void on_register_writer(const BwRegisterWriterRequest *request)
{
    answer_number(bw_last_register_writer(bw_checked_time(bw_checked_time(request->end - 1) + 1),
                                          bw_checked_up_to(request->number, BW_MOST_CPUS - 1),
                                          bw_checked_up_to(request->bit, BW_RIP_AND_FLAGS_BIT),
                                          RECORDS(BwEncoding)));
}

static void on_report_steps(const BwReportStepsRequest *request)
{
    bw_report_steps(bw_checked_time(bw_now() + bw_checked_up_to(request->count, BW_PAGE_SIZE)),
                    reply);
}

static void on_calls(const BwCallsRequest *request)
{
    bw_list_calls(bw_checked_time(request->until), bw_checked_up_to(request->most, 1 << 24),
                  records, records_size, reply);
}

static void on_read_call(void)
{
    bw_read_call(records, records_size, reply);
}

static void on_transfers(const BwTransfersRequest *request)
{
    uint64_t most = bw_checked_up_to(request->most, 1 << 24);

    bw_list_transfers(bw_checked_time(request->until), MAX(most, 1), request->slot,
                      RECORDS(BwJumpEnds), reply);
}

static void on_time_interval(const BwTimeIntervalRequest *request)
{
    bw_time_interval(bw_checked_up_to(request->interval, UINT32_MAX - 1),
                     CLAMP(request->waypoint_steps, 1, (uint64_t)1 << 40), reply);
}

static void on_replay_tail(const BwReplayTailRequest *request)
{
    bw_replay_tail(CLAMP(request->waypoint_steps, 1, (uint64_t)1 << 40), reply);
}

static void on_cut_checkpoint(void)
{
    bw_cut_checkpoint(reply);
}

static void on_cut_pages(void)
{
    for (size_t at = 0; at + sizeof(uint64_t) <= records_size; at += sizeof(uint64_t)) {
        bw_cut_page(bw_checked_up_to(ldq_le_p(records + at), (bw_ram_size() >> BW_PAGE_BITS) - 1),
                    reply);
    }
}

static void on_cut_log(const BwCutLogRequest *request)
{
    bw_cut_log(bw_checked_time(request->start), bw_checked_time(request->end), reply);
}

static void on_disk_contents(const BwDiskContentsRequest *request)
{
    bw_disk_contents(bw_checked_interval(request->interval), RECORDS(uint64_t), reply);
}

static void on_convert_blobs(const BwConvertBlobsRequest *request)
{
    bw_convert_blobs(request->work, records, records_size, reply);
}

static BwVcpu *chosen_cpu(uint64_t number)
{
    if (number != BW_NEVER && (number >= bw_vcpu_count || !bw_vcpus[number].present)) {
        bw_fail(BW_REFUSED, bw_now(), "CPU %" PRIu64 " is not plugged in", number);
    }
    return number == BW_NEVER ? bw_vcpu : &bw_vcpus[number];
}

static void on_begin_copy(const BwBeginCopyRequest *request)
{
    bw_copy_end();
    bw_player_seek(bw_checked_time(request->time));
    bw_switch_to(chosen_cpu(request->caller));
    bw_copy_begin(request->tsc, request->scratch, bw_checked_up_to(request->scratch_size, 8 * MiB));
}

static void on_set_copy_state(void)
{
    GBytes *state = g_bytes_new(records, records_size);
    BW_DEFER(g_bytes_unref, state);

    bw_copy_load_state(state);
}

static void on_write_copy(const BwWriteCopyRequest *request)
{
    bw_copy_write(request->paddr, records, records_size);
}

static void on_run_copy(const BwRunCopyRequest *request)
{
    BwCallOutcome outcome = bw_copy_run(
        request->return_address, bw_checked_up_to(request->steps, UINT32_MAX), request->pages_in);

    answer(&outcome, sizeof(outcome));
}

static void dispatch(void *its_code)
{
    static const struct {
        size_t arguments_size;
        bool seeks, names_cpu;
    } shapes[] = {BW_REQUEST_SHAPES};
    uint32_t code = GPOINTER_TO_UINT(its_code);
    const void *arguments = payload->data;

    if (code >= ARRAY_SIZE(shapes)) {
        bw_fail(BW_REFUSED, 0, "request %u is unknown", code);
    }
    require_size(payload->len, shapes[code].arguments_size);
    records = payload->data + shapes[code].arguments_size;
    records_size = payload->len - shapes[code].arguments_size;
    bw_reader_refresh();
    if (shapes[code].seeks && !bw_is_copy()) {
        bw_player_seek(bw_checked_time(ldq_le_p(arguments)));
    }
    if (shapes[code].names_cpu) {
        BW_WITH_CPU (chosen_cpu(ldq_le_p(payload->data + 8))) {
            BW_CALL_HANDLER(code, arguments);
        }
    } else {
        BW_CALL_HANDLER(code, arguments);
    }
}

static BwStatus handle(uint32_t code)
{
    g_byte_array_set_size(reply, 0);
    if (bw_try(dispatch, GUINT_TO_POINTER(code)) == BW_OK) {
        return BW_OK;
    }
    bw_copy_end();
    bw_player_distrust_state();
    g_byte_array_set_size(reply, 0);
    answer_number(bw_failure.time);
    answer(bw_failure.message, strlen(bw_failure.message));
    if (bw_failure.status == BW_DIVERGED && other_engine) {
        answer(other_engine, strlen(other_engine));
    }
    return bw_failure.status;
}

void bw_serve(const char *path, int channel_fd)
{
    recording_path = path;
    payload = g_byte_array_sized_new(64);
    reply = g_byte_array_new();
    bw_channel_open(channel_fd);
    /* QEMU resets the CPU before it lets it run. */
    while (!cpu_can_run(bw_cpu)) {
        qemu_cond_wait_bql(bw_cpu->halt_cond);
        bw_do_queued_work();
    }
    bql_unlock();
    for (;;) {
        uint32_t code = bw_channel_receive(payload);
        BwStatus status;

        if (code == BW_REQUEST_INTERRUPT) {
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
        if (bw_has_queued_work()) {
            BQL_LOCK_GUARD();
            bw_do_queued_work();
        }
    }
}
