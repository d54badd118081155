#include "engine/qemu.h"

#include "engine/format/limits.h"
#include "engine/machine/clock.h"
#include "engine/machine/memory/ram.h"
#include "engine/play/file/database.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/waypoints.h"

typedef enum { TABLES, TIMES, SUMMARY, STATE, CONTENT } Query;

static const char *const texts[] = {
    [TABLES] = "SELECT count(*) = 2 FROM sqlite_master "
               "WHERE type = 'table' AND name IN ('waypoints', 'waypoint_contents')",
    [TIMES] = "SELECT time, steps, seal FROM waypoints WHERE time > ? AND time < ? ORDER BY time",
    [SUMMARY] = "SELECT summary FROM waypoints WHERE time = ?",
    [STATE] = "SELECT cpu, tlb, memory_map, pages FROM waypoints WHERE time = ?",
    [CONTENT] = "SELECT data FROM waypoint_contents WHERE interval = ? AND key = ?",
};

static bool has_tables;
/* The interval that was last asked about. Each waypoint ends the span that its summary covers. */
static uint32_t listed_interval = BW_NO_CHECKPOINT;
static BwSpan listed[BW_MOST_WAYPOINTS];
static size_t listed_count;

static sqlite3_stmt *query(Query which, int64_t first, int64_t second)
{
    static sqlite3_stmt *statements[ARRAY_SIZE(texts)];

    statements[which] = statements[which] ?: bw_database_prepare(texts[which]);
    return bw_database_query(statements[which], first, second);
}

static G_NORETURN void fail_as_damaged(uint64_t time)
{
    bw_fail(BW_DAMAGED, time,
            "a waypoint is incomplete or fails its checksum; `backwalk salvage` mends that");
}

void bw_waypoints_open(void)
{
    sqlite3_stmt *row = query(TABLES, 0, 0);

    has_tables = bw_database_next_row(row) && sqlite3_column_int(row, 0);
}

static void list(uint32_t interval)
{
    BW_READING(interval);
    uint64_t last = bw_checkpoint_time(interval), end = bw_checkpoint_time(interval + 1);

    listed_interval = BW_NO_CHECKPOINT;
    listed_count = 0;
    for (sqlite3_stmt *rows = query(TIMES, last, end); bw_database_next_row(rows);) {
        uint64_t time = sqlite3_column_int64(rows, 0), steps = sqlite3_column_int64(rows, 1);

        if (listed_count == BW_MOST_WAYPOINTS || time <= last || time >= end || steps > time ||
            (uint64_t)sqlite3_column_int64(rows, 2) != time + steps + interval) {
            fail_as_damaged(last);
        }
        listed[listed_count++] = (BwSpan){time - steps, last = time};
    }
    listed_interval = interval;
}

/* `*ending` is the waypoint that ends the leg, or NULL. */
static BwSpan find_leg(uint64_t time, const BwSpan **ending)
{
    uint32_t interval = bw_checkpoint_before(time);
    BwSpan leg = {bw_checkpoint_time(interval), bw_checkpoint_time(interval + 1)};

    *ending = NULL;
    if (!has_tables || interval == bw_last_checkpoint()) {
        return leg;
    }
    if (interval != listed_interval) {
        list(interval);
    }
    for (size_t i = 0; i < listed_count && !*ending; i++) {
        if (listed[i].end <= time) {
            leg.start = listed[i].end;
        } else {
            *ending = &listed[i];
            leg.end = listed[i].end;
        }
    }
    return leg;
}

BwSpan bw_leg_at(uint64_t time)
{
    const BwSpan *ending;

    return find_leg(time, &ending);
}

/* Its data is valid until the next call. NULL if the column is damaged, or holds too much. */
static GByteArray *unpacked(sqlite3_stmt *row, int column, size_t limit)
{
    static GByteArray *bytes;

    bytes = bytes ? g_byte_array_set_size(bytes, 0) : g_byte_array_new();
    return bw_database_unpack(row, column, limit, bytes) ? bytes : NULL;
}

static const BwSummary *read_summary(uint64_t waypoint)
{
    static BwSummary summary;
    BW_READING(bw_checkpoint_before(waypoint));
    sqlite3_stmt *row = query(SUMMARY, waypoint, 0);
    const GByteArray *bytes;

    summary.pages = summary.pages ?: g_array_new(false, false, sizeof(BwUsedPage));
    if (!bw_database_next_row(row) || !(bytes = unpacked(row, 0, BW_LARGEST_SUMMARY)) ||
        !bw_summary_decode(bytes, &summary)) {
        fail_as_damaged(waypoint);
    }
    return &summary;
}

const BwSummary *bw_read_leg_summary(uint64_t time)
{
    const BwSpan *ending;
    BwSpan leg = find_leg(time, &ending);

    /* If the waypoint before it has been lost, the leg is longer than its summary says. */
    return ending && ending->start <= leg.start ? read_summary(leg.end)
                                                : bw_read_summary(bw_checkpoint_before(time));
}

static GBytes *state_part(sqlite3_stmt *row, int column, size_t limit, uint64_t time)
{
    const GByteArray *bytes = unpacked(row, column, limit);

    if (!bytes) {
        fail_as_damaged(time);
    }
    return g_bytes_new(bytes->data, bytes->len);
}

void bw_read_waypoint(uint64_t time, BwCheckpoint *state, GArray *pages)
{
    BW_READING(bw_checkpoint_before(time));
    sqlite3_stmt *row = query(STATE, time, 0);
    uint64_t page_count = bw_ram_size() >> BW_PAGE_BITS;
    const GByteArray *bytes;

    if (!bw_database_next_row(row)) {
        fail_as_damaged(time);
    }
    state->cpu = state_part(row, 0, BW_LARGEST_STATE, time);
    state->tlb = state_part(row, 1, BW_LARGEST_TLB, time);
    state->map = state_part(row, 2, BW_LARGEST_STATE, time);
    bytes = unpacked(row, 3, MIN(page_count * sizeof(BwWaypointPage), GiB));
    if (!bytes || bytes->len % sizeof(BwWaypointPage)) {
        fail_as_damaged(time);
    }
    g_array_set_size(pages, 0);
    g_array_append_vals(pages, bytes->data, bytes->len / sizeof(BwWaypointPage));
    for (unsigned i = 0; i < pages->len; i++) {
        const BwWaypointPage *one = &g_array_index(pages, BwWaypointPage, i);

        if (one->page >= page_count || (i && one->page <= one[-1].page) ||
            one->key >> BW_WAYPOINT_KEY_BITS) {
            fail_as_damaged(time);
        }
    }
}

static void read_content(uint32_t interval, uint64_t key, BwWaypointContent *content)
{
    BW_READING(interval);
    sqlite3_stmt *row = query(CONTENT, interval, key);
    const GByteArray *bytes;

    if (!bw_database_next_row(row) || !(bytes = unpacked(row, 0, sizeof(*content))) ||
        bytes->len != sizeof(*content) ||
        bw_waypoint_key(memcpy(content, bytes->data, sizeof(*content))) != key) {
        fail_as_damaged(bw_checkpoint_time(interval));
    }
}

const uint8_t *bw_read_waypoint_content(uint32_t interval, uint64_t key)
{
    static BwWaypointContent content, base;

    read_content(interval, key, &content);
    if (content.base) {
        read_content(interval, content.base, &base);
        for (size_t i = 0; i < ARRAY_SIZE(content.words); i++) {
            content.words[i] ^= base.words[i];
        }
    }
    return (const uint8_t *)content.words;
}

static void audit_waypoint(uint64_t time, GHashTable *seen, GByteArray *keys)
{
    BwCheckpoint state = {0};
    BW_DEFER(bw_checkpoint_clear, &state);
    GArray *pages = g_array_new(false, false, sizeof(BwWaypointPage));
    BW_DEFER(g_array_unref, pages);
    BwWaypointContent content;

    read_summary(time);
    bw_read_waypoint(time, &state, pages);
    for (unsigned i = 0; i < pages->len; i++) {
        for (uint64_t key = g_array_index(pages, BwWaypointPage, i).key;
             key && g_hash_table_add(seen, GSIZE_TO_POINTER(key)); key = content.base) {
            read_content(bw_checkpoint_before(time), key, &content);
            g_byte_array_append(keys, (const uint8_t *)&key, sizeof(key));
        }
    }
}

void bw_audit_waypoints(uint32_t interval, GByteArray *keys)
{
    GHashTable *seen = g_hash_table_new(NULL, NULL);
    BW_DEFER(g_hash_table_unref, seen);
    uint64_t time = bw_checkpoint_time(interval);

    while ((time = bw_leg_at(time).end) < bw_checkpoint_time(interval + 1)) {
        audit_waypoint(time, seen, keys);
    }
}
