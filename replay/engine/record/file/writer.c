#include "engine/qemu.h"

#include <sqlite3.h>

#include "engine/format/limits.h"
#include "engine/machine/memory/ram.h"
#include "engine/record/file/checksums.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/disk_rows.h"
#include "engine/record/file/flight_recorder.h"
#include "engine/record/file/inbox.h"
#include "engine/record/file/layout.h"
#include "engine/record/file/pacing.h"
#include "engine/record/file/page_copies.h"
#include "engine/record/file/page_store.h"
#include "engine/record/file/rows.h"
#include "engine/record/file/wal.h"
#include "engine/record/file/writer.h"

/* These bound the memory of the jobs that wait. A job takes a place, and one for each such log. */
#define PLACES 24
#define LOG_FOR_A_PLACE (2 * MiB)
#define WORK_BETWEEN_BREAKS_NS (500 * SCALE_MS)
/* A write to a disk may be waiting for its row. */
#define WORK_BEFORE_DISK_ROWS_NS (10 * SCALE_MS)
#define CALLS_FOR_A_LOOK 64
#define INBOX_POLL_US (20 * 1000)

static const char *final_path;
static char *draft_path;
static sqlite3 *db;

static GAsyncQueue *jobs;
static QemuSemaphore room, published;
static QemuThread thread;
static BwJob no_more_jobs, wakeup;
static int64_t stored_checkpoints;
static bool replaces_a_file, is_published;
/* Whether a piece may wait that no checkpoint is about to follow. */
static bool has_lone_piece;
static int64_t last_commit_ns;

static unsigned places_of(const BwJob *job)
{
    return MIN(1 + job->log->len / LOG_FOR_A_PLACE, PLACES / 2);
}

static void free_job(BwJob *job)
{
    g_bytes_unref(job->cpu);
    g_bytes_unref(job->tlb);
    g_bytes_unref(job->map);
    g_array_unref(job->pages);
    bw_dma_pages_free(job->dma_pages);
    g_byte_array_unref(job->log);
    g_array_unref(job->console);
    g_hash_table_unref(job->roots_seen);
    g_free(job);
}

static void open_file(const char *path, const char *journal_mode)
{
    db = bw_sql_open(path, journal_mode);
    bw_sql_execute(bw_checksum_triggers);
    /* Debian's SQLite would write zeros over each freed page. */
    bw_sql_execute("PRAGMA secure_delete = FAST");
    bw_flight_recorder_open();
}

/* The draft enters WAL mode before it takes its name, since any reader could hold that up. */
static void publish(void)
{
    static const char *const side_files[] = {"-wal", "-shm", "-journal"};

    bw_sql_execute("PRAGMA journal_mode = WAL");
    if (bw_writer_failure()) {
        return;
    }
    bw_sql_close();
    for (size_t i = 0; i < ARRAY_SIZE(side_files); i++) {
        g_autofree char *stale = g_strconcat(final_path, side_files[i], NULL);

        unlink(stale);
    }
    if (rename(draft_path, final_path)) {
        bw_writer_fail(g_strdup_printf("cannot write: %s", strerror(errno)));
        return;
    }
    bw_inbox_open(final_path);
    open_file(final_path, "WAL");
    bw_wal_open(db, final_path);
}

/* An old file outlives a recording with no step. */
static void publish_if_due(void)
{
    if (!is_published && (!replaces_a_file || stored_checkpoints > 1 || bw_tail_was_used())) {
        publish();
        is_published = true;
        qemu_sem_post(&published);
    }
}

static void commit(void)
{
    bw_wal_before_commit();
    bw_sql_execute("COMMIT");
    bw_tail_note_commit();
    last_commit_ns = get_clock();
}

/* A change that SQLite refuses is its sender's failure, unless the disk is the cause. */
static bool apply_change(const char *script)
{
    int result;

    bw_sql_execute("BEGIN IMMEDIATE");
    result = bw_writer_failure() ? SQLITE_ABORT : sqlite3_exec(db, script, NULL, NULL, NULL);
    if (result == SQLITE_OK) {
        commit();
    } else if (result == SQLITE_FULL || result == SQLITE_IOERR) {
        bw_writer_check(result);
    } else {
        sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    }
    return result == SQLITE_OK && !bw_writer_failure();
}

static BwJob *next_job(void)
{
    BwJob *job;

    do {
        bw_inbox_serve(apply_change);
        if (g_async_queue_length(jobs) <= 0 && qatomic_xchg(&has_lone_piece, false) &&
            bw_tail_has_pieces()) {
            bw_sql_execute("BEGIN IMMEDIATE");
            bw_tail_store_pieces();
            commit();
            publish_if_due();
        }
        job = g_async_queue_timeout_pop(jobs, INBOX_POLL_US);
        /* After the job is taken, so that it follows each row that came before it. */
        bw_disk_rows_serve(commit);
    } while (!job || job == &wakeup);
    return job;
}

static void wake(void)
{
    g_async_queue_push_front(jobs, &wakeup);
}

bool bw_writer_wants_a_break(void)
{
    static unsigned calls;
    int64_t worked_ns;

    if (!stored_checkpoints || ++calls % CALLS_FOR_A_LOOK) {
        return false;
    }
    worked_ns = get_clock() - last_commit_ns;
    return worked_ns >= WORK_BETWEEN_BREAKS_NS || bw_tail_is_overdue() ||
           (worked_ns >= WORK_BEFORE_DISK_ROWS_NS && bw_disk_rows_have_come());
}

void bw_writer_take_a_break(void)
{
    if (bw_tail_is_overdue()) {
        bw_pacing_stop_clock();
        bw_tail_store_pieces();
        bw_pacing_start_clock();
    }
    commit();
    bw_pacing_stop_clock();
    publish_if_due();
    bw_disk_rows_serve(commit);
    bw_inbox_serve(apply_change);
    bw_pacing_start_clock();
    bw_sql_execute("BEGIN IMMEDIATE");
}

static void check_limits(const BwJob *job)
{
    if (job->log->len > BW_LARGEST_LOG(bw_ram_size()) || job->event_count > BW_MOST_EVENTS ||
        g_bytes_get_size(job->tlb) > BW_LARGEST_TLB) {
        bw_writer_fail(g_strdup("an interval's log or TLB is larger than a recording may hold"));
    }
}

static void write_job(BwJob *job)
{
    int64_t checkpoint = job->checkpoint;

    last_commit_ns = get_clock();
    bw_pacing_start_clock();
    check_limits(job);
    bw_sql_execute("BEGIN IMMEDIATE");
    bw_store_checkpoint(job, checkpoint);
    bw_page_copies_release(job->copies);
    if (checkpoint) {
        bw_pacing_stop_clock();
        bw_store_log(job, checkpoint - 1);
        bw_pacing_start_clock();
        bw_store_interval(job, checkpoint - 1);
        bw_tail_drop(checkpoint - 1);
    } else if (job->usage) {
        g_array_unref(bw_usage_finish(job->usage, job->pages).pages);
    }
    bw_sql_execute(bw_layout_script(checkpoint));
    bw_flight_recorder_move(checkpoint);
    commit();
    bw_pacing_stop_clock();
    bw_pacing_note_done(&job->work);
}

static void *write_jobs(void *opaque G_GNUC_UNUSED)
{
    BwJob *job;

    while ((job = next_job()) != &no_more_jobs) {
        write_job(job);
        stored_checkpoints++;
        publish_if_due();
        for (unsigned i = 0; i < places_of(job); i++) {
            qemu_sem_post(&room);
        }
        free_job(job);
    }
    return NULL;
}

void bw_writer_start(const char *path, uint64_t ram_size, GBytes *cpu_model)
{
    /* Past a limit on the size of files, a write then fails as on a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    final_path = path;
    replaces_a_file = !access(path, F_OK);
    draft_path = g_strconcat(path, "-draft", NULL);
    open_file(draft_path, "MEMORY");
    bw_store_facts(ram_size, cpu_model);
    bw_page_store_init(ram_size);
    bw_page_copies_prepare();
    jobs = g_async_queue_new();
    bw_disk_rows_start(wake);
    qemu_sem_init(&room, PLACES);
    qemu_sem_init(&published, 0);
    qemu_thread_create(&thread, "writer", write_jobs, NULL, QEMU_THREAD_JOINABLE);
}

/*
 * When no core is idle, as beside `--follow`, Linux wakes the writer on the guest's own. This is
 * only a hint, so a failure does not matter.
 */
static void keep_writer_off_this_core(void)
{
    cpu_set_t cores;

    if (!sched_getaffinity(0, sizeof(cores), &cores)) {
        if (CPU_COUNT(&cores) > 1) {
            CPU_CLR(sched_getcpu(), &cores);
        }
        pthread_setaffinity_np(thread.thread, sizeof(cores), &cores);
    }
}

void bw_writer_submit(BwJob *job, int64_t paused_since_ns)
{
    bool is_first = !job->checkpoint;

    for (unsigned i = 0; i < places_of(job); i++) {
        qemu_sem_wait(&room);
    }
    keep_writer_off_this_core();
    job->pause_ns = get_clock() - paused_since_ns;
    g_async_queue_push(jobs, job);
    if (is_first && !replaces_a_file) {
        qemu_sem_wait(&published);
    }
}

void bw_writer_submit_piece(const BwPiece *piece)
{
    bw_tail_add(piece);
    qatomic_set(&has_lone_piece, true);
    wake();
}

void bw_writer_finish(void)
{
    g_async_queue_push(jobs, &no_more_jobs);
    qemu_thread_join(&thread);
    bw_inbox_close();
    /* It stays in WAL mode, in which no reader can hold up the parent's last facts. */
    bw_sql_close();
    bw_wal_close();
    unlink(draft_path);
}
