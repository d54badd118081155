#include "engine/qemu.h"

#include <sqlite3.h>

#include "engine/format/limits.h"
#include "engine/format/packing.h"
#include "engine/format/page_versions.h"
#include "engine/machine/memory/ram.h"
#include "engine/process/cache.h"
#include "engine/record/file/checksums.h"
#include "engine/record/file/flight_recorder.h"
#include "engine/record/file/inbox.h"
#include "engine/record/file/layout.h"
#include "engine/record/file/page_copies.h"
#include "engine/record/file/version_links.h"
#include "engine/record/file/wal.h"
#include "engine/record/file/writer.h"

/*
 * The queue's places bound the logs that wait to be written, and what a killed recorder loses. A
 * job takes three. A burst of writes makes brief intervals with small logs, and those take one.
 */
#define PLACES 18
#define BRIEF_NS (50 * SCALE_MS)
#define SMALL_LOG MiB
#define CHUNK_SIZE (8 * MiB)
#define INBOX_POLL_US (20 * 1000)

#define WORDS (BW_PAGE_SIZE / 8)

static enum {
    FACT,
    CHECKPOINT,
    CHUNK,
    UNTIMED,
    FIND,
    BASE,
    CONTENT,
    VERSION,
    CONSOLE,
    SIGHTING,
    SUMMARY
} current;

static const char *const texts[] = {
    [FACT] = "INSERT INTO facts VALUES (?, ?)",
    [CHECKPOINT] = "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    [CHUNK] = "INSERT INTO event_chunks VALUES (?, ?, ?, ?)",
    [UNTIMED] = "INSERT INTO untimed_chunks VALUES (?, ?, ?, ?)",
    [FIND] = "SELECT id FROM page_contents WHERE hash = ?",
    [BASE] = "SELECT id, data FROM page_contents "
             "WHERE id = (SELECT coalesce(base, id) FROM page_contents WHERE id = ?)",
    [CONTENT] = "INSERT INTO page_contents VALUES (?, ?, nullif(?, 0), ?)",
    [VERSION] = "INSERT INTO page_versions VALUES (?, ?, ?, ?)",
    [CONSOLE] = "INSERT INTO console VALUES (?, ?)",
    [SIGHTING] = "INSERT INTO root_sightings VALUES (?, ?, ?, ?)",
    [SUMMARY] = "INSERT INTO summaries VALUES (?1, ?2, ?1)",
};

static const char *final_path;
static char *draft_path;
static sqlite3 *db;
static sqlite3_stmt *statements[ARRAY_SIZE(texts)];
static int bound;
static char *failure;

static GAsyncQueue *jobs;
static QemuSemaphore room, published;
static QemuThread thread;
static BwJob no_more_jobs;
static int64_t checkpoint;
/* The checkpoint with which the draft takes its name. An old file outlives one with no step. */
static int64_t first_published;
/* A number is never used again, since a reader may remember what it stood for. */
static int64_t last_content;
/* Each page's content at the last checkpoint. */
static int64_t *contents;

void bw_writer_fail(char *reason)
{
    if (!qatomic_cmpxchg(&failure, NULL, reason)) {
        qemu_system_shutdown_request(SHUTDOWN_CAUSE_HOST_ERROR);
    }
}

static const char *cause_of(int result)
{
    if (result == SQLITE_FULL) {
        return "the disk is full";
    }
    /* SQLite calls these an I/O error, and keeps no errno of a failed commit. */
    return result == SQLITE_IOERR && (errno == EDQUOT || errno == EFBIG || errno == ENOSPC)
               ? strerror(errno)
               : sqlite3_errmsg(db);
}

void bw_writer_check(int result)
{
    if (result != SQLITE_OK && result != SQLITE_ROW && result != SQLITE_DONE && !failure) {
        bw_writer_fail(g_strdup_printf("cannot write: %s", cause_of(result)));
    }
}

static void execute(const char *text)
{
    if (!failure) {
        bw_writer_check(sqlite3_exec(db, text, NULL, NULL, NULL));
    }
}

static void begin(int which)
{
    current = which;
    bound = 0;
}

static void put_number(int64_t number)
{
    sqlite3_bind_int64(statements[current], ++bound, number);
}

static void put_text(const char *text)
{
    sqlite3_bind_text(statements[current], ++bound, text, -1, SQLITE_STATIC);
}

static void put_blob(const void *data, size_t size)
{
    sqlite3_bind_blob64(statements[current], ++bound, data, size, SQLITE_TRANSIENT);
}

static void put_packed(const void *data, size_t size)
{
    g_autoptr(GBytes) frame = bw_pack(data, size);

    put_blob(g_bytes_get_data(frame, NULL), g_bytes_get_size(frame));
}

static void put_packed_bytes(GBytes *bytes)
{
    put_packed(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
}

/* Runs the statement, and returns the number that it selects, or 0. */
static int64_t run(void)
{
    int result = failure ? SQLITE_DONE : sqlite3_step(statements[current]);
    int64_t selected = result == SQLITE_ROW ? sqlite3_column_int64(statements[current], 0) : 0;

    bw_writer_check(result);
    sqlite3_reset(statements[current]);
    return selected;
}

/* Reads the content that a successor of this one would build on, and returns its number, or 0. */
static int64_t read_base(int64_t content, GByteArray *base)
{
    sqlite3_stmt *row = statements[BASE];
    int64_t id = 0;

    begin(BASE);
    put_number(content);
    g_byte_array_set_size(base, 0);
    if (content && sqlite3_step(row) == SQLITE_ROW) {
        const void *frame = sqlite3_column_blob(row, 1);

        if (bw_unpack(frame, sqlite3_column_bytes(row, 1), BW_PAGE_SIZE, base) &&
            base->len == BW_PAGE_SIZE) {
            id = sqlite3_column_int64(row, 0);
        }
    }
    sqlite3_reset(row);
    return id;
}

/* Turns `base` into its difference from the page, and returns whether that is much the smaller. */
static bool subtract(const uint64_t *page, uint64_t *base)
{
    unsigned filled = 0, differing = 0;

    for (unsigned i = 0; i < WORDS; i++) {
        base[i] ^= page[i];
        filled += page[i] != 0;
        differing += base[i] != 0;
    }
    return differing * 2 <= filled;
}

static int64_t store_content(const uint8_t *page, int64_t previous)
{
    static GByteArray *difference;
    int64_t id, base;
    BwHash hash;

    if (buffer_is_zero(page, BW_PAGE_SIZE)) {
        return 0;
    }
    hash = bw_hash(page, BW_PAGE_SIZE);
    begin(FIND);
    put_blob(&hash, sizeof(hash));
    if ((id = run())) {
        return id;
    }
    difference = difference ?: g_byte_array_new();
    base = read_base(previous, difference);
    if (base && !subtract((const uint64_t *)page, (uint64_t *)difference->data)) {
        base = 0;
    }
    begin(CONTENT);
    put_number(++last_content);
    put_blob(&hash, sizeof(hash));
    put_number(base);
    put_packed(base ? difference->data : page, BW_PAGE_SIZE);
    run();
    bw_flight_recorder_hold(base);
    return last_content;
}

/* Returns their list. */
static GBytes *store_pages(const BwJob *job)
{
    g_autoptr(GArray) list = g_array_sized_new(false, false, sizeof(BwListedPage), job->pages->len);

    for (unsigned i = 0; i < job->pages->len && !failure; i++) {
        uint32_t page = g_array_index(job->pages, uint32_t, i);
        uint32_t link = bw_version_links_point_to(page, checkpoint);

        contents[page] = store_content(bw_page_copies_page(job->copies, i), contents[page]);
        g_array_append_vals(list, (&(BwListedPage){page, contents[page]}), 1);
        begin(VERSION);
        put_number(page);
        put_number(checkpoint);
        put_number(contents[page]);
        put_number(bw_version_seal(page, checkpoint, contents[page], link));
        run();
        bw_flight_recorder_hold(contents[page]);
    }
    return bw_list_pack(list);
}

static void store_checkpoint(const BwJob *job)
{
    g_autoptr(GBytes) list = store_pages(job);

    begin(CHECKPOINT);
    put_number(checkpoint);
    if (bw_on_hardware && checkpoint) {
        sqlite3_bind_null(statements[current], ++bound);
    } else {
        put_number(job->time);
    }
    put_number(job->elapsed_ns);
    put_number(job->pause_ns);
    put_packed_bytes(job->cpu);
    put_packed_bytes(job->tlb);
    put_packed_bytes(job->map);
    put_blob(g_bytes_get_data(list, NULL), g_bytes_get_size(list));
    run();
}

static void store_interval(BwJob *job, int64_t interval)
{
    const BwRootSeen *sighting;
    GHashTableIter sightings;

    for (int64_t start = 0; !start || start < job->log->len; start += CHUNK_SIZE) {
        begin(bw_on_hardware ? UNTIMED : CHUNK);
        put_number(interval);
        put_number(start / CHUNK_SIZE);
        put_number(start ? 0 : job->event_count);
        put_packed(job->log->data + start, MIN(CHUNK_SIZE, job->log->len - start));
        run();
    }
    for (unsigned i = 0; !bw_on_hardware && i < job->console->len; i++) {
        begin(CONSOLE);
        put_number(g_array_index(job->console, BwConsoleByte, i).time);
        put_number(g_array_index(job->console, BwConsoleByte, i).byte);
        run();
    }
    g_hash_table_iter_init(&sightings, job->sightings);
    while (g_hash_table_iter_next(&sightings, (void **)&sighting, NULL)) {
        begin(SIGHTING);
        put_number(interval);
        put_number(sighting->root.table);
        put_number(sighting->root.paging);
        put_number(sighting->exit_page);
        run();
    }
    if (job->summary.pages) {
        g_autoptr(GBytes) summary = bw_summary_encode(job->summary);

        job->summary.pages = NULL;
        begin(SUMMARY);
        put_number(interval);
        put_packed_bytes(summary);
        run();
    }
}

static void free_job(BwJob *job)
{
    g_bytes_unref(job->cpu);
    g_bytes_unref(job->tlb);
    g_bytes_unref(job->map);
    g_array_unref(job->pages);
    g_clear_pointer(&job->summary.pages, g_array_unref);
    g_byte_array_unref(job->log);
    g_array_unref(job->console);
    g_hash_table_unref(job->sightings);
    g_free(job);
}

static void open_file(const char *path, const char *journal_mode)
{
    g_autofree char *settings = g_strdup_printf(
        "PRAGMA journal_mode = %s; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -%" PRIu64,
        journal_mode, BW_CACHE_FOR_SQLITE / KiB);

    bw_writer_check(sqlite3_open_v2(path, &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL));
    sqlite3_busy_timeout(db, BW_WRITER_BUSY_MS);
    sqlite3_limit(db, SQLITE_LIMIT_ATTACHED, 0);
    execute(settings);
    execute("PRAGMA temp_store = MEMORY");
    execute(bw_checksum_triggers);
    bw_flight_recorder_open(db);
    bw_version_links_open(db);
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        bw_writer_check(sqlite3_prepare_v2(db, texts[i], -1, &statements[i], NULL));
    }
}

static void close_file(void)
{
    bw_flight_recorder_close();
    bw_version_links_close();
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        sqlite3_finalize(g_steal_pointer(&statements[i]));
    }
    sqlite3_close(g_steal_pointer(&db));
}

/* The draft enters WAL mode before it takes its name, since any reader could hold that up. */
static void publish(void)
{
    static const char *const side_files[] = {"-wal", "-shm", "-journal"};

    execute("PRAGMA journal_mode = WAL");
    if (failure) {
        return;
    }
    close_file();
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

static void commit(void)
{
    bw_wal_before_commit();
    execute("COMMIT");
}

/* A change that SQLite refuses is its sender's failure, unless the disk is the cause. */
static bool apply_change(const char *script)
{
    int result;

    execute("BEGIN IMMEDIATE");
    result = failure ? SQLITE_ABORT : sqlite3_exec(db, script, NULL, NULL, NULL);
    if (result == SQLITE_OK) {
        commit();
    } else if (result == SQLITE_FULL || result == SQLITE_IOERR) {
        bw_writer_check(result);
    } else {
        sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    }
    return result == SQLITE_OK && !failure;
}

static BwJob *next_job(void)
{
    BwJob *job;

    do {
        bw_inbox_serve(apply_change);
    } while (!(job = g_async_queue_timeout_pop(jobs, INBOX_POLL_US)));
    return job;
}

static void check_limits(const BwJob *job)
{
    if (job->log->len > BW_LARGEST_LOG(bw_ram_size()) || job->event_count > BW_MOST_EVENTS ||
        g_bytes_get_size(job->tlb) > BW_LARGEST_TLB) {
        bw_writer_fail(g_strdup("an interval's log or TLB is larger than a recording may hold"));
    }
}

static void *write_jobs(void *opaque G_GNUC_UNUSED)
{
    BwJob *job;

    while ((job = next_job()) != &no_more_jobs) {
        check_limits(job);
        execute("BEGIN IMMEDIATE");
        store_checkpoint(job);
        bw_page_copies_release(job->copies);
        if (checkpoint) {
            store_interval(job, checkpoint - 1);
        }
        execute(bw_layout_script(checkpoint));
        bw_flight_recorder_move(checkpoint);
        commit();
        if (checkpoint++ == first_published) {
            publish();
            qemu_sem_post(&published);
        }
        while (job->places--) {
            qemu_sem_post(&room);
        }
        free_job(job);
    }
    return NULL;
}

static void store_facts(uint64_t ram_size, GBytes *cpu_model)
{
    begin(FACT);
    put_text("qemu");
    put_text(QEMU_VERSION);
    run();
    begin(FACT);
    put_text("ram_size");
    put_number(ram_size);
    run();
    begin(FACT);
    put_text("cpu_model");
    put_packed_bytes(cpu_model);
    run();
    if (bw_on_hardware) {
        begin(FACT);
        put_text("mxcsr_mask");
        put_number(bw_mxcsr_mask);
        run();
    }
}

void bw_writer_start(const char *path, uint64_t ram_size, GBytes *cpu_model)
{
    /* Past a limit on the size of files, a write then fails as on a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    final_path = path;
    first_published = !access(path, F_OK);
    draft_path = g_strconcat(path, "-draft", NULL);
    open_file(draft_path, "MEMORY");
    store_facts(ram_size, cpu_model);
    contents = g_new0(int64_t, ram_size >> BW_PAGE_BITS);
    bw_page_copies_prepare();
    jobs = g_async_queue_new();
    qemu_sem_init(&room, PLACES);
    qemu_sem_init(&published, 0);
    qemu_thread_create(&thread, "writer", write_jobs, NULL, QEMU_THREAD_JOINABLE);
}

/*
 * When no core is idle, as beside a follower, Linux wakes the writer on the guest's own. This is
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
    static int64_t submitted;
    static int64_t resumed_ns;

    job->places = paused_since_ns - resumed_ns < BRIEF_NS && job->log->len < SMALL_LOG ? 1 : 3;
    for (unsigned i = 0; i < job->places; i++) {
        qemu_sem_wait(&room);
    }
    keep_writer_off_this_core();
    resumed_ns = get_clock();
    job->pause_ns = resumed_ns - paused_since_ns;
    g_async_queue_push(jobs, job);
    if (submitted++ == first_published) {
        qemu_sem_wait(&published);
    }
}

void bw_writer_finish(void)
{
    g_async_queue_push(jobs, &no_more_jobs);
    qemu_thread_join(&thread);
    bw_inbox_close();
    /* It stays in WAL mode, in which no reader can hold up the parent's last facts. */
    close_file();
    bw_wal_close();
    unlink(draft_path);
}

const char *bw_writer_failure(void)
{
    return qatomic_read(&failure);
}
