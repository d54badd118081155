#include "engine/qemu.h"

#include "engine/record/file/connection.h"
#include "engine/record/file/pacing.h"
#include "engine/record/file/tail.h"

/* With the piece that is being gathered, a kill loses less than a second. */
#define MOST_UNCOMMITTED_NS (650 * SCALE_MS)
/* How long a piece waits for its checkpoint while the writer is busy. */
#define PATIENCE_NS (300 * SCALE_MS)
/* With more log than this for each page that waits, the pieces would take as long as the pages. */
#define BYTES_FOR_A_PAGE KiB
#define PART_SIZE (8 * MiB)

static GMutex lock;
static GCond committed;
/* Under the lock. The pieces are in the order of time. */
static GQueue pieces;
static int64_t uncommitted_ns;
static uint64_t queued_bytes;

/* The writer's own: the share of the open transaction, and where the table ends. */
static int64_t committing_ns;
static int64_t last_interval = -1, next_part;

static void free_piece(BwPiece *piece)
{
    g_clear_pointer(&piece->cpu, g_bytes_unref);
    g_byte_array_unref(piece->log);
    g_free(piece);
}

void bw_tail_add(const BwPiece *added)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    g_queue_push_tail(&pieces, g_memdup2(added, sizeof(*added)));
    uncommitted_ns += added->running_ns;
    queued_bytes += added->log->len - added->start;
    while (uncommitted_ns > MAX(MOST_UNCOMMITTED_NS, added->running_ns)) {
        g_cond_wait(&committed, &lock);
    }
}

bool bw_tail_has_pieces(void)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    return pieces.length;
}

bool bw_tail_is_overdue(void)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    const BwPiece *oldest = g_queue_peek_head(&pieces);

    return oldest && get_clock() - oldest->cut_ns >= PATIENCE_NS &&
           queued_bytes <= MiB + bw_pacing_backlog() * BYTES_FOR_A_PAGE;
}

/* NULL if there is none, or if it belongs to a later interval. */
static BwPiece *take_piece(uint64_t up_to_interval)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    const BwPiece *next = g_queue_peek_head(&pieces);

    if (!next || next->reach.interval > up_to_interval) {
        return NULL;
    }
    committing_ns += next->running_ns;
    queued_bytes -= next->log->len - next->start;
    return g_queue_pop_head(&pieces);
}

static void put_reach(const BwPiece *piece)
{
    g_autoptr(GByteArray) blob = g_byte_array_new();

    g_byte_array_append(blob, (const uint8_t *)&piece->reach, sizeof(piece->reach));
    if (piece->cpu) {
        g_byte_array_append(blob, g_bytes_get_data(piece->cpu, NULL), g_bytes_get_size(piece->cpu));
    }
    bw_sql_put_packed(blob->data, blob->len);
}

static void store(const BwPiece *piece)
{
    size_t start = piece->start, size;

    if (last_interval != (int64_t)piece->reach.interval) {
        last_interval = piece->reach.interval;
        next_part = 0;
    }
    do {
        size = MIN(PART_SIZE, piece->log->len - start);
        bw_sql_begin("INSERT INTO tail VALUES (?, ?, ?, ?)");
        bw_sql_put_number(last_interval);
        bw_sql_put_number(next_part++);
        bw_sql_put_packed(piece->log->data + start, size);
        if ((start += size) == piece->log->len) {
            put_reach(piece);
        } else {
            bw_sql_put_null();
        }
        bw_sql_run();
    } while (start < piece->log->len);
}

bool bw_tail_was_used(void)
{
    return last_interval >= 0;
}

void bw_tail_store_pieces(void)
{
    /* Those that come meanwhile wait, or a fast guest could keep the writer here for good. */
    for (unsigned count = qatomic_read(&pieces.length); count--;) {
        BwPiece *piece = take_piece(UINT64_MAX);

        store(piece);
        free_piece(piece);
    }
}

void bw_tail_drop(int64_t interval)
{
    for (BwPiece *piece; (piece = take_piece(interval));) {
        free_piece(piece);
    }
    if (interval <= last_interval) {
        bw_sql_begin("DELETE FROM tail WHERE interval = ?");
        bw_sql_put_number(interval);
        bw_sql_run();
    }
}

void bw_tail_note_commit(void)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

    uncommitted_ns -= committing_ns;
    committing_ns = 0;
    g_cond_signal(&committed);
}
