#include "engine/qemu.h"

#include "engine/format/packing.h"
#include "engine/machine/clock.h"
#include "engine/play/file/database.h"
#include "engine/play/file/failure.h"
#include "engine/process/cache.h"

/* Only the indexer's commit locks readers out. */
#define BUSY_TIMEOUT_MS 600000

static sqlite3 *db;

static void check(int result)
{
    if (result != SQLITE_OK && result != SQLITE_ROW && result != SQLITE_DONE) {
        bw_fail(result == SQLITE_BUSY ? BW_REFUSED : BW_DAMAGED, bw_now(), "SQLite says: %s",
                sqlite3_errmsg(db));
    }
}

/* An indexer that was killed in its commit leaves a journal, which only a writer can roll back. */
static bool undo_unfinished_commit(void)
{
    sqlite3 *writer;
    bool undone;

    if (sqlite3_extended_errcode(db) != SQLITE_READONLY_ROLLBACK) {
        return false;
    }
    sqlite3_open_v2(sqlite3_db_filename(db, "main"), &writer, SQLITE_OPEN_READWRITE, NULL);
    sqlite3_busy_timeout(writer, BUSY_TIMEOUT_MS);
    undone = sqlite3_exec(writer, "PRAGMA user_version", NULL, NULL, NULL) == SQLITE_OK;
    sqlite3_close(writer);
    return undone;
}

static void execute(const char *text)
{
    int result = sqlite3_exec(db, text, NULL, NULL, NULL);

    check(result && undo_unfinished_commit() ? sqlite3_exec(db, text, NULL, NULL, NULL) : result);
}

/* A request's reads share one transaction, since taking the file's lock costs more than a read. */
static void take_lock(void)
{
    if (sqlite3_get_autocommit(db)) {
        execute("BEGIN");
        execute("PRAGMA user_version");
    }
}

void bw_database_open(const char *path)
{
    char *settings = g_strdup_printf(
        "PRAGMA cell_size_check = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -%" PRIu64,
        BW_CACHE_FOR_SQLITE / KiB);
    BW_DEFER(g_free, settings);

    check(sqlite3_open_v2(path, &db, SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX, NULL));
    sqlite3_busy_timeout(db, BUSY_TIMEOUT_MS);
    sqlite3_db_config(db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_drop_modules(db, NULL);
    take_lock();
    execute(settings);
}

sqlite3_stmt *bw_database_prepare(const char *text)
{
    sqlite3_stmt *statement;

    take_lock();
    check(sqlite3_prepare_v2(db, text, -1, &statement, NULL));
    return statement;
}

sqlite3_stmt *bw_database_query(sqlite3_stmt *statement, int64_t first, int64_t second)
{
    take_lock();
    sqlite3_reset(statement);
    sqlite3_bind_int64(statement, 1, first);
    sqlite3_bind_int64(statement, 2, second);
    return statement;
}

bool bw_database_next_row(sqlite3_stmt *rows)
{
    int result = sqlite3_step(rows);

    check(result);
    return result == SQLITE_ROW;
}

bool bw_database_is_locked(void)
{
    return db && !sqlite3_get_autocommit(db);
}

void bw_database_release(void)
{
    if (bw_database_is_locked()) {
        for (sqlite3_stmt *each = NULL; (each = sqlite3_next_stmt(db, each));) {
            sqlite3_reset(each);
        }
        sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    }
}

bool bw_database_unpack(sqlite3_stmt *row, int column, size_t limit, GByteArray *out)
{
    const void *frame = sqlite3_column_blob(row, column);

    return bw_unpack(frame, sqlite3_column_bytes(row, column), limit, out);
}
