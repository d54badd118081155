#include "engine/qemu.h"

#include "qemu/coroutine.h"

#include "engine/format/gaps.h"
#include "engine/format/limits.h"
#include "engine/format/packing.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/vcpu.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/disk_rows.h"

/* An earlier write has a row for each block, so that later ones soon cover whole rows. */
#define BLOCK (4 * KiB)
/* About what a row takes besides its blob. */
#define ROW_OVERHEAD 64

/* Of GByteArray, each a row's unpacked blob. */
static GAsyncQueue *arrivals;
static void (*wake_writer)(void);

/* These count the rows that hold content. */
static uint64_t added, committed;
static CoQueue waiting;
static QEMUBH *on_commit;

static bool is_flight, has_logged_writes;
static int64_t room, bytes_in_all;
static struct {
    int64_t bytes;
    bool forgotten;
} drives[BW_MOST_DRIVES];
/* How the fact `disk_tally` has yet to change. */
static int64_t tally_change;

static bool holds_content(uint64_t kind)
{
    return kind == BW_DISK_ROW_ORIGINAL || kind == BW_DISK_ROW_EARLIER;
}

static GByteArray *blob_of(BwDiskRow row, const void *data, size_t size)
{
    GByteArray *blob = g_byte_array_sized_new(sizeof(row) + size);

    g_byte_array_append(blob, (const uint8_t *)&row, sizeof(row));
    return g_byte_array_append(blob, data, size);
}

static void resume_waiting(void *opaque G_GNUC_UNUSED)
{
    qemu_co_enter_all(&waiting, NULL);
}

static void prepare(void)
{
    if (!arrivals) {
        arrivals = g_async_queue_new();
        qemu_co_queue_init(&waiting);
        on_commit = qemu_bh_new(resume_waiting, NULL);
    }
}

void bw_disk_rows_add(BwDiskRow row, const void *data, size_t size)
{
    prepare();
    added += holds_content(row.kind);
    g_async_queue_push(arrivals, blob_of(row, data, size));
    if (wake_writer) {
        wake_writer();
    }
}

void coroutine_fn bw_disk_rows_await(void)
{
    for (uint64_t due = added; wake_writer && qatomic_read(&committed) < due;) {
        qemu_co_queue_wait(&waiting, NULL);
    }
}

bool bw_disk_rows_forgot(unsigned drive)
{
    return qatomic_read(&drives[drive].forgotten);
}

bool bw_disk_rows_will_keep_write(unsigned drive)
{
    qatomic_set(&has_logged_writes, true);
    return qatomic_read(&is_flight) && !bw_disk_rows_forgot(drive);
}

void bw_disk_rows_start(void (*wake)(void))
{
    prepare();
    wake_writer = wake;
}

void bw_disk_rows_keep_within(int64_t keep_bytes)
{
    qatomic_set(&is_flight, true);
    room = keep_bytes / 2;
}

static void account(uint64_t drive, uint64_t kind, int64_t blob_size, int sign)
{
    if (holds_content(kind)) {
        drives[drive].bytes += sign * (blob_size + ROW_OVERHEAD);
        bytes_in_all += sign * (blob_size + ROW_OVERHEAD);
    }
    if (kind == BW_DISK_ROW_EARLIER || kind == BW_DISK_ROW_FORGOTTEN) {
        tally_change += sign * (int64_t)(drive + 1);
    }
}

static void insert(BwDiskRow row, const void *data, size_t size)
{
    g_autoptr(GByteArray) blob = blob_of(row, data, size);
    g_autoptr(GBytes) frame = bw_pack(blob->data, blob->len);

    bw_sql_begin("INSERT INTO disks VALUES (NULL, ?, ?, ?, ?, ?)");
    bw_sql_put_number(row.drive);
    bw_sql_put_number(row.kind);
    bw_sql_put_number(row.start);
    bw_sql_put_number(row.size);
    bw_sql_put_blob(g_bytes_get_data(frame, NULL), g_bytes_get_size(frame));
    bw_sql_run();
    account(row.drive, row.kind, g_bytes_get_size(frame), 1);
}

/* The statement returns the kind and the blob's size of each row that it deletes. */
static void run_deletion(sqlite3_stmt *deletion, uint64_t drive)
{
    int result = SQLITE_DONE;

    while (!bw_writer_failure() && (result = sqlite3_step(deletion)) == SQLITE_ROW) {
        account(drive, sqlite3_column_int64(deletion, 0), sqlite3_column_int64(deletion, 1), -1);
    }
    bw_writer_check(result);
    sqlite3_reset(deletion);
}

/* The new row comes first, so that no id is used twice. A reader may have passed the old one. */
static void insert_earlier(BwDiskRow row, const void *data)
{
    sqlite3_stmt *deletion;

    insert(row, data, data ? row.size : 0);
    deletion = bw_sql_begin("DELETE FROM disks WHERE kind = 4 AND drive = ?1 AND start >= ?2 "
                            "AND start < ?3 AND start + size <= ?3 AND id < last_insert_rowid() "
                            "RETURNING kind, length(data)");
    bw_sql_put_number(row.drive);
    bw_sql_put_number(row.start);
    bw_sql_put_number(row.start + row.size);
    run_deletion(deletion, row.drive);
}

static void forget_largest(void)
{
    sqlite3_stmt *deletion;
    unsigned largest = 0;

    for (unsigned i = 0; i < BW_MOST_DRIVES; i++) {
        largest = drives[i].bytes > drives[largest].bytes ? i : largest;
    }
    qatomic_set(&drives[largest].forgotten, true);
    insert((BwDiskRow){.drive = largest, .kind = BW_DISK_ROW_FORGOTTEN}, NULL, 0);
    deletion = bw_sql_begin(
        "DELETE FROM disks WHERE kind IN (3, 4) AND drive = ? RETURNING kind, length(data)");
    bw_sql_put_number(largest);
    run_deletion(deletion, largest);
}

static void store(BwDiskRow row, const uint8_t *data, size_t size)
{
    if (holds_content(row.kind) && drives[row.drive].forgotten) {
        return;
    }
    if (row.kind != BW_DISK_ROW_EARLIER) {
        insert(row, data, size);
    } else if (!size) {
        insert_earlier(row, NULL);
    } else {
        for (uint64_t at = 0, piece; at < size; at += piece) {
            piece = MIN(size - at, BLOCK - (row.start + at) % BLOCK);
            insert_earlier((BwDiskRow){row.drive, row.kind, row.start + at, piece}, data + at);
        }
    }
    drives[row.drive].forgotten |= row.kind == BW_DISK_ROW_FORGOTTEN;
    while (room && bytes_in_all > room && !bw_writer_failure()) {
        forget_largest();
    }
}

static void store_tally(void)
{
    if (tally_change) {
        bw_sql_begin("INSERT INTO facts VALUES ('disk_tally', ?1) "
                     "ON CONFLICT (name) DO UPDATE SET value = value + ?1");
        bw_sql_put_number(tally_change);
        bw_sql_run();
        tally_change = 0;
    }
}

bool bw_disk_rows_have_come(void)
{
    return g_async_queue_length(arrivals) > 0;
}

void bw_disk_rows_serve(void (*commit)(void))
{
    int count = g_async_queue_length(arrivals);
    uint64_t with_content = 0;

    if (!count) {
        return;
    }
    bw_sql_execute("BEGIN IMMEDIATE");
    while (count--) {
        g_autoptr(GByteArray) blob = g_async_queue_pop(arrivals);
        const BwDiskRow *row = (const BwDiskRow *)blob->data;

        store(*row, blob->data + sizeof(*row), blob->len - sizeof(*row));
        with_content += holds_content(row->kind);
    }
    store_tally();
    commit();
    if (with_content) {
        qatomic_add(&committed, with_content);
        qemu_bh_schedule(on_commit);
    }
}

/* The data of its DMA may be undefined. */
static bool read_log(int64_t interval, GByteArray *log)
{
    sqlite3_stmt *parts = bw_sql_begin(
        bw_on_hardware ? "SELECT data, part FROM untimed_chunks WHERE interval = ? ORDER BY part"
                       : "SELECT data, part FROM event_chunks WHERE interval = ? ORDER BY part");
    g_autoptr(GByteArray) gaps = g_byte_array_new();
    int result;

    bw_sql_put_number(interval);
    while ((result = sqlite3_step(parts)) == SQLITE_ROW) {
        const void *frame = sqlite3_column_blob(parts, 0);

        if (!bw_unpack(frame, sqlite3_column_bytes(parts, 0), BW_LARGEST_LOG(bw_ram_size()),
                       sqlite3_column_int64(parts, 1) == BW_GAPS_PART ? gaps : log)) {
            break;
        }
    }
    bw_writer_check(result);
    sqlite3_reset(parts);
    return result == SQLITE_DONE && bw_gaps_open(log, gaps, BW_LARGEST_LOG(bw_ram_size()));
}

static bool keep_write(const BwEvent *write, GByteArray *content)
{
    BwDiskRow row = {BW_TRANSFER_DRIVE(write->value), BW_DISK_ROW_EARLIER, write->address,
                     BW_TRANSFER_LENGTH(write->value)};

    if (drives[row.drive].forgotten) {
        return true;
    }
    if (write->value & BW_TRANSFER_UNKNOWN) {
        row.kind = BW_DISK_ROW_FORGOTTEN;
    } else if (write->size && bw_transfer_content(write, NULL, content) != BW_CONTENT_SOUND) {
        return false;
    }
    store(row, content->data, write->size ? content->len : 0);
    return true;
}

void bw_disk_rows_keep_writes_of(int64_t interval)
{
    g_autoptr(GByteArray) log = g_byte_array_new();
    g_autoptr(GByteArray) content = g_byte_array_new();
    BwEventCodec codec = {0};
    BwEvent event;
    bool sound;

    if (!qatomic_read(&has_logged_writes) || bw_writer_failure()) {
        return;
    }
    sound = read_log(interval, log);
    for (const uint8_t *cursor = log->data; sound && cursor != log->data + log->len;) {
        sound = bw_event_decode(&codec, &cursor, log->data + log->len, &event) &&
                (event.kind != BW_DISK_WRITE || keep_write(&event, content));
    }
    if (!sound) {
        bw_writer_fail(g_strdup("the oldest interval's log cannot be read back"));
    }
    store_tally();
}
