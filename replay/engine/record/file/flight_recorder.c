#include "engine/qemu.h"

#include "engine/machine/vcpu.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/disk_rows.h"
#include "engine/record/file/flight_recorder.h"
#include "engine/record/file/version_rows.h"
#include "engine/record/file/writer.h"

typedef enum {
    IS_KEEPING,
    IS_SURPLUS,
    VERSIONS,
    SUCCESSORS,
    CONTENT,
    /* Only a recording made under KVM has these tables. */
    WAYPOINTS,
    WAYPOINT_CONTENTS,
    /* Those from here on drop the rest of an interval. */
    CONSOLE,
    CHUNKS,
    UNTIMED_CHUNKS,
    SUMMARY,
    TOTALS,
    COUNTS,
    SIGHTINGS,
    CHECKPOINT,
    FIRST
} Statement;

/* ?1 is the oldest interval, and ?2 the latest checkpoint. */
static const char *const texts[] = {
    [IS_KEEPING] = "SELECT 1 FROM facts WHERE name IN ('keep_ns', 'keep_bytes')",
    /* Under KVM, an interval stays until the timing pass has timed it. */
    [IS_SURPLUS] = "SELECT 1 FROM checkpoints WHERE id = ?1 + 1 AND id < ?2 AND time NOT NULL AND ("
                   "(SELECT elapsed_ns FROM checkpoints WHERE id = ?2) - elapsed_ns >= "
                   "(SELECT value FROM facts WHERE name = 'keep_ns') OR "
                   "(SELECT (page_count - freelist_count) * page_size "
                   "FROM pragma_page_count, pragma_freelist_count, pragma_page_size) > "
                   "(SELECT value FROM facts WHERE name = 'keep_bytes'))",
    [VERSIONS] = "DELETE FROM page_versions WHERE (page, checkpoint) IN ("
                 "SELECT old.page, old.checkpoint FROM page_versions AS new "
                 "CROSS JOIN page_versions AS old ON old.page = new.page AND old.checkpoint <= ?1 "
                 "WHERE new.checkpoint = ?1 + 1) RETURNING content",
    /* The pages of the versions that follow those, plus 1, since run() leaves out a 0. */
    [SUCCESSORS] = "SELECT page + 1 FROM page_versions WHERE checkpoint = ?1 + 1",
    [CONTENT] = "DELETE FROM page_contents WHERE id = ?1 RETURNING base",
    [WAYPOINTS] =
        "DELETE FROM waypoints WHERE time < (SELECT time FROM checkpoints WHERE id = ?1 + 1)",
    [WAYPOINT_CONTENTS] = "DELETE FROM waypoint_contents WHERE interval = ?1",
    [CONSOLE] = "DELETE FROM console WHERE time < (SELECT time FROM checkpoints WHERE id = ?1 + 1)",
    [CHUNKS] = "DELETE FROM event_chunks WHERE interval = ?1",
    [UNTIMED_CHUNKS] = "DELETE FROM untimed_chunks WHERE interval = ?1",
    [SUMMARY] = "DELETE FROM summaries WHERE interval = ?1",
    [TOTALS] =
        "UPDATE facts SET value = value - iif(name = 'patched_bytes', patched_bytes, diverged) "
        "FROM follower_counts "
        "WHERE interval = ?1 AND name IN ('patched_bytes', 'diverged_intervals')",
    [COUNTS] = "DELETE FROM follower_counts WHERE interval = ?1",
    [SIGHTINGS] = "DELETE FROM root_sightings WHERE interval < ?1 "
                  "AND address IN (SELECT address FROM root_sightings WHERE interval = ?1)",
    [CHECKPOINT] = "DELETE FROM checkpoints WHERE id = ?1",
    [FIRST] = "INSERT OR REPLACE INTO facts VALUES ('first_checkpoint', ?1 + 1)",
};

static int64_t first;
static bool stopped;
/* For each content, how many rows need it. The file has no index that could say so. */
static GHashTable *holders;

static sqlite3_stmt *bound(Statement which, int64_t one, int64_t other)
{
    sqlite3_stmt *statement = bw_sql_begin(texts[which]);

    bw_sql_put_number(one);
    bw_sql_put_number(other);
    return statement;
}

/* Runs a statement to its end. Returns whether it had rows, and adds their numbers to `found`. */
static bool run(sqlite3_stmt *statement, GArray *found)
{
    int result = SQLITE_DONE;
    bool any = false;

    while (!bw_writer_failure() && (result = sqlite3_step(statement)) == SQLITE_ROW) {
        int64_t number = sqlite3_column_int64(statement, 0);

        any = true;
        if (found && number) {
            g_array_append_val(found, number);
        }
    }
    bw_writer_check(result);
    sqlite3_reset(statement);
    return any;
}

void bw_flight_recorder_open(void)
{
    if (run(bw_sql_begin(texts[IS_KEEPING]), NULL)) {
        holders = holders ?: g_hash_table_new(NULL, NULL);
        bw_sql_begin("SELECT value FROM facts WHERE name = 'keep_bytes'");
        bw_disk_rows_keep_within(bw_sql_run());
    }
}

static size_t count_holder(int64_t content, int change)
{
    gpointer key = GSIZE_TO_POINTER(content);
    size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(holders, key)) + change;

    if (count) {
        g_hash_table_insert(holders, key, GSIZE_TO_POINTER(count));
    } else {
        g_hash_table_remove(holders, key);
    }
    return count;
}

void bw_flight_recorder_hold(int64_t content)
{
    if (holders && content) {
        count_holder(content, 1);
    }
}

bool bw_flight_recorder_has_dropped(int64_t content)
{
    return holders && !g_hash_table_contains(holders, GSIZE_TO_POINTER(content));
}

static void drop_oldest(void)
{
    g_autoptr(GArray) released = g_array_new(false, false, sizeof(int64_t));
    g_autoptr(GArray) successors = g_array_new(false, false, sizeof(int64_t));

    bw_disk_rows_keep_writes_of(first);
    run(bound(VERSIONS, first, 0), released);
    run(bound(SUCCESSORS, first, 0), successors);
    for (unsigned i = 0; i < successors->len; i++) {
        bw_version_rows_start_at(g_array_index(successors, int64_t, i) - 1, first + 1);
    }
    for (Statement which = bw_on_hardware ? WAYPOINTS : CONSOLE; which <= FIRST; which++) {
        run(bound(which, first, 0), NULL);
    }
    first++;
    /* A content that goes releases its base in turn. */
    for (unsigned i = 0; i < released->len; i++) {
        int64_t content = g_array_index(released, int64_t, i);

        if (!count_holder(content, -1)) {
            run(bound(CONTENT, content, 0), released);
        }
        if (bw_writer_wants_a_break()) {
            bw_writer_take_a_break();
        }
    }
}

void bw_flight_recorder_move(int64_t latest)
{
    while (holders && !qatomic_read(&stopped) && run(bound(IS_SURPLUS, first, latest), NULL)) {
        drop_oldest();
    }
}

void bw_flight_recorder_stop(void)
{
    qatomic_set(&stopped, true);
}
