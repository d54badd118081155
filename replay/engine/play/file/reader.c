#include "engine/qemu.h"

#include "engine/format/gaps.h"
#include "engine/format/limits.h"
#include "engine/machine/clock.h"
#include "engine/machine/memory/ram.h"
#include "engine/play/file/database.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/file/stored_pages.h"
#include "engine/play/file/tail.h"

typedef enum {
    FACT,
    FIRST,
    JOURNAL_MODE,
    TIMES,
    TIME,
    CHECKPOINT,
    LOG,
    UNTIMED_LOG,
    CONSOLE,
    SUMMARY
} Query;

static const char *const texts[] = {
    [FACT] = "SELECT value FROM facts WHERE name = ?",
    [FIRST] = "SELECT value FROM facts WHERE name = 'first_checkpoint'",
    [JOURNAL_MODE] = "PRAGMA journal_mode",
    [TIMES] = "SELECT id, time FROM checkpoints WHERE time > ? ORDER BY time",
    [TIME] = "SELECT time FROM checkpoints WHERE id = ?",
    [CHECKPOINT] = "SELECT cpu, tlb, memory_map FROM checkpoints WHERE id = ?",
    [LOG] = "SELECT data, events, part FROM event_chunks WHERE interval = ? ORDER BY part",
    [UNTIMED_LOG] =
        "SELECT data, events, part FROM untimed_chunks WHERE interval = ? ORDER BY part",
    [CONSOLE] = "SELECT time, byte FROM console WHERE time >= ? AND time < ? ORDER BY time",
    [SUMMARY] = "SELECT data, seal FROM summaries WHERE interval = ?",
};

static sqlite3_stmt *statements[ARRAY_SIZE(texts)];
/* Of the checkpoints from `first` on. */
static GArray *times;
static uint32_t first;
/* Whether a recorder may be adding to the file, and dropping from it. */
static bool moving;

static sqlite3_stmt *query(Query which, int64_t one, int64_t other)
{
    statements[which] = statements[which] ?: bw_database_prepare(texts[which]);
    return bw_database_query(statements[which], one, other);
}

static G_NORETURN void fail_on_blob(sqlite3_stmt *row, int column, size_t limit, uint64_t time,
                                    const char *what)
{
    const void *frame = sqlite3_column_blob(row, column);

    if (bw_claims_more(frame, sqlite3_column_bytes(row, column), limit)) {
        bw_fail(BW_DAMAGED, time, "%s is larger than the limit of %zu bytes", what, limit);
    }
    bw_fail(BW_DAMAGED, time, "%s %s", what, frame ? "fails its checksum" : "is missing");
}

static GBytes *unpacked(sqlite3_stmt *row, int column, size_t limit, uint64_t time,
                        const char *what)
{
    GByteArray *out = g_byte_array_new();

    if (!bw_database_unpack(row, column, limit, out)) {
        g_byte_array_unref(out);
        fail_on_blob(row, column, limit, time, what);
    }
    return g_byte_array_free_to_bytes(out);
}

static sqlite3_stmt *fact(const char *name)
{
    sqlite3_stmt *row = query(FACT, 0, 0);

    sqlite3_bind_text(row, 1, name, -1, SQLITE_STATIC);
    if (!bw_database_next_row(row)) {
        bw_fail(BW_DAMAGED, 0, "the fact '%s' is missing", name);
    }
    return row;
}

/* -1 unless the recording's beginning has been cut off. */
static int64_t stated_first(void)
{
    sqlite3_stmt *row = query(FIRST, 0, 0);

    return bw_database_next_row(row) ? sqlite3_column_int64(row, 0) & INT32_MAX : -1;
}

static void read_times(void)
{
    int64_t stated = stated_first();
    uint32_t now_first = MAX(stated, 0);
    int64_t latest;

    g_array_remove_range(times, 0, MIN(now_first - first, times->len));
    first = now_first;
    latest = times->len ? (int64_t)bw_checkpoint_time(bw_last_checkpoint()) : -1;
    for (sqlite3_stmt *rows = query(TIMES, latest, 0); bw_database_next_row(rows);) {
        int64_t time = sqlite3_column_int64(rows, 1);
        uint32_t due = first + times->len;

        if (sqlite3_column_int64(rows, 0) != due || times->len == BW_MOST_CHECKPOINTS ||
            time <= latest || (!due && time && stated < 0)) {
            bw_fail(BW_DAMAGED, time, "checkpoint %u is missing or out of order", due);
        }
        g_array_append_val(times, time);
        latest = time;
    }
    if (!times->len) {
        bw_fail(BW_DAMAGED, 0, "there is no checkpoint");
    }
}

void bw_reader_open(const char *path)
{
    sqlite3_stmt *mode;

    bw_database_open(path);
    times = g_array_new(false, false, sizeof(uint64_t));
    read_times();
    mode = query(JOURNAL_MODE, 0, 0);
    moving = bw_database_next_row(mode) && !g_strcmp0((char *)sqlite3_column_text(mode, 0), "wal");
}

void bw_reader_refresh(void)
{
    if (moving) {
        read_times();
        bw_database_release();
    }
}

void bw_reader_fail_dropped(uint64_t time)
{
    bw_fail(BW_DROPPED, time, "the recorder keeps only the recent past");
}

void bw_reader_check_kept(void)
{
    int64_t now_first = moving ? stated_first() : -1;

    if (now_first > first && bw_now() <= bw_checkpoint_time(now_first)) {
        bw_reader_fail_dropped(bw_now());
    }
}

bool bw_reader_begin(uint32_t checkpoint)
{
    bool alone = moving && !bw_database_is_locked();

    if (moving && checkpoint != BW_NO_CHECKPOINT && checkpoint < stated_first()) {
        bw_reader_fail_dropped(bw_checkpoint_time(checkpoint));
    }
    return alone;
}

void bw_reader_end(const bool *alone)
{
    if (*alone) {
        bw_database_release();
    }
}

uint64_t bw_reader_ram_size(void)
{
    int64_t size = sqlite3_column_int64(fact("ram_size"), 0);

    if (size <= 0 || size > BW_LARGEST_RAM || BW_IN_PAGE(size)) {
        bw_fail(BW_DAMAGED, 0, "the size of RAM is not whole pages up to 1 TiB");
    }
    return size;
}

GBytes *bw_reader_cpu_model(void)
{
    return unpacked(fact("cpu_model"), 0, BW_LARGEST_STATE, 0, "the CPU's model");
}

bool bw_reader_made_on_hardware(void)
{
    return !g_strcmp0((const char *)sqlite3_column_text(fact("accel"), 0), "kvm");
}

int64_t bw_reader_tlb_model(void)
{
    sqlite3_stmt *row = query(FACT, 0, 0);

    sqlite3_bind_text(row, 1, "tlb_model", -1, SQLITE_STATIC);
    return bw_database_next_row(row) ? sqlite3_column_int64(row, 0) : 1;
}

char *bw_reader_version(const char *program)
{
    sqlite3_stmt *row = query(FACT, 0, 0);
    const char *text;

    sqlite3_bind_text(row, 1, program, -1, SQLITE_STATIC);
    text = bw_database_next_row(row) ? (const char *)sqlite3_column_text(row, 0) : NULL;
    /* It goes into messages, and the file may be forged. */
    return g_strcanon(g_strndup(text ?: "?", 32), G_CSET_DIGITS G_CSET_a_2_z ".+-", '?');
}

uint64_t bw_reader_card_offset(void)
{
    sqlite3_stmt *row = query(FACT, 0, 0);

    sqlite3_bind_text(row, 1, "card", -1, SQLITE_STATIC);
    return bw_database_next_row(row) ? sqlite3_column_int64(row, 0) : 0;
}

uint32_t bw_reader_mxcsr_mask(void)
{
    return sqlite3_column_int64(fact("mxcsr_mask"), 0);
}

uint64_t bw_reader_host_traits(void)
{
    sqlite3_stmt *row = query(FACT, 0, 0);

    sqlite3_bind_text(row, 1, "host_traits", -1, SQLITE_STATIC);
    return bw_database_next_row(row) ? sqlite3_column_int64(row, 0) : 0;
}

const char *bw_reader_host_name(void)
{
    return (const char *)sqlite3_column_text(fact("host_cpu"), 0) ?: "";
}

uint32_t bw_first_checkpoint(void)
{
    return first;
}

uint32_t bw_last_checkpoint(void)
{
    return first + times->len - 1;
}

uint64_t bw_checkpoint_time(uint32_t checkpoint)
{
    return g_array_index(times, uint64_t, CLAMP(checkpoint, first, bw_last_checkpoint()) - first);
}

uint64_t bw_interval_end(uint32_t interval)
{
    return bw_tail_of(interval) ? bw_tail_of(interval)->reach.time
                                : bw_checkpoint_time(interval + 1);
}

uint32_t bw_checkpoint_before(uint64_t time)
{
    uint32_t low = first, high = bw_last_checkpoint();

    while (low < high) {
        uint32_t middle = high - (high - low) / 2;

        if (bw_checkpoint_time(middle) <= time) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    return low;
}

/* `times` comes from SQLite's index. The row holds the time too, so damage to either shows. */
static void check_time(uint32_t checkpoint)
{
    sqlite3_stmt *row = query(TIME, checkpoint, 0);
    uint64_t time = bw_checkpoint_time(checkpoint);

    if (checkpoint <= bw_last_checkpoint() &&
        (!bw_database_next_row(row) || (uint64_t)sqlite3_column_int64(row, 0) != time)) {
        bw_fail(BW_DAMAGED, time, "checkpoint %u is missing, or has two times", checkpoint);
    }
}

void bw_read_checkpoint(uint32_t checkpoint, BwCheckpoint *state)
{
    BW_READING(checkpoint);
    sqlite3_stmt *row = query(CHECKPOINT, checkpoint, 0);
    uint64_t time = bw_checkpoint_time(checkpoint);

    check_time(checkpoint);
    if (!bw_database_next_row(row)) {
        bw_fail(BW_DAMAGED, time, "the checkpoint is missing");
    }
    state->cpu = unpacked(row, 0, BW_LARGEST_STATE, time, "the checkpoint's CPU state");
    state->tlb = unpacked(row, 1, BW_LARGEST_TLB, time, "the checkpoint's TLB");
    state->map = unpacked(row, 2, BW_LARGEST_STATE, time, "the checkpoint's memory map");
}

void bw_checkpoint_clear(BwCheckpoint *checkpoint)
{
    g_clear_pointer(&checkpoint->cpu, g_bytes_unref);
    g_clear_pointer(&checkpoint->tlb, g_bytes_unref);
    g_clear_pointer(&checkpoint->map, g_bytes_unref);
}

/* Returns the number of events that it is said to have. */
static uint64_t read_log(Query table, uint32_t interval, GByteArray *log)
{
    uint64_t start = bw_checkpoint_time(interval), promised = 0;
    sqlite3_stmt *rows = query(table, interval, 0);
    const BwTail *tail = bw_tail_of(interval);
    GByteArray *gaps = g_byte_array_new();
    BW_DEFER(g_byte_array_unref, gaps);
    int64_t parts = 0;
    bool has_row;

    g_byte_array_set_size(log, 0);
    if (tail) {
        g_byte_array_append(log, tail->log->data, tail->log->len);
        return tail->reach.events;
    }
    if ((has_row = bw_database_next_row(rows)) && sqlite3_column_int64(rows, 2) == BW_GAPS_PART) {
        size_t room = BW_LARGEST_LOG(bw_ram_size()) / BW_PAGE_SIZE * sizeof(BwGap);

        if (!bw_database_unpack(rows, 0, room, gaps)) {
            fail_on_blob(rows, 0, room, start, "a part of the interval's log");
        }
        has_row = bw_database_next_row(rows);
    }
    for (; has_row && sqlite3_column_int64(rows, 2) == parts;
         has_row = bw_database_next_row(rows)) {
        size_t room = BW_LARGEST_LOG(bw_ram_size()) - log->len;

        promised = parts++ ? promised : (uint64_t)sqlite3_column_int64(rows, 1);
        if (promised > BW_MOST_EVENTS) {
            bw_fail(BW_DAMAGED, start, "the interval has more events than the limit of %d",
                    BW_MOST_EVENTS);
        }
        if (!bw_database_unpack(rows, 0, room, log)) {
            fail_on_blob(rows, 0, room, start, "a part of the interval's log");
        }
    }
    if (!parts) {
        bw_fail(BW_DAMAGED, start, "the events of interval %u are missing", interval);
    }
    if (gaps->len) {
        bw_fill_gaps(interval, log, gaps);
    }
    return promised;
}

void bw_read_events(uint32_t interval, bool timed, GByteArray *log, GArray *events)
{
    BW_READING(interval);
    uint64_t start = bw_checkpoint_time(interval);
    uint64_t end = bw_interval_end(interval);
    uint64_t promised = read_log(timed ? LOG : UNTIMED_LOG, interval, log);
    BwEventCodec codec = {.time = timed ? start : 0};
    unsigned count = 0;

    check_time(interval);
    check_time(interval + 1);
    g_array_set_size(events, MIN(promised, log->len));
    for (const uint8_t *cursor = log->data; cursor != log->data + log->len; count++) {
        BwEvent *event = &g_array_index(events, BwEvent, count);

        if (count == events->len ||
            !bw_event_decode(&codec, &cursor, log->data + log->len, event) ||
            (timed && (bw_event_is_only_untimed(event->kind) || event->time >= end))) {
            bw_fail(BW_DAMAGED, start, "event %u after this time is malformed", count);
        }
    }
    if (count != promised) {
        bw_fail(BW_DAMAGED, start, "the interval from here has %u of its %" PRIu64 " events", count,
                promised);
    }
}

void bw_read_console(uint32_t interval, GArray *rows)
{
    BW_READING(interval);
    sqlite3_stmt *found =
        query(CONSOLE, bw_checkpoint_time(interval), bw_checkpoint_time(interval + 1));

    g_array_set_size(rows, 0);
    while (rows->len <= 2 * BW_MOST_EVENTS && bw_database_next_row(found)) {
        uint64_t row[] = {sqlite3_column_int64(found, 0), sqlite3_column_int64(found, 1)};

        g_array_append_vals(rows, row, 2);
    }
}

const BwSummary *bw_read_summary(uint32_t interval)
{
    static GByteArray *bytes;
    static BwSummary summary;
    BW_READING(interval);
    sqlite3_stmt *row = query(SUMMARY, interval, 0);

    if (!bw_database_next_row(row)) {
        return NULL;
    }
    bytes = bytes ? g_byte_array_set_size(bytes, 0) : g_byte_array_new();
    summary.pages = summary.pages ?: g_array_new(false, false, sizeof(BwUsedPage));
    if (sqlite3_column_int64(row, 1) != interval ||
        !bw_database_unpack(row, 0, BW_LARGEST_SUMMARY, bytes) ||
        !bw_summary_decode(bytes, &summary)) {
        fail_on_blob(row, 0, BW_LARGEST_SUMMARY, bw_checkpoint_time(interval),
                     "the interval's summary");
    }
    return &summary;
}
