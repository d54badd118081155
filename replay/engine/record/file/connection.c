#include "engine/qemu.h"

#include "engine/format/packing.h"
#include "engine/process/cache.h"
#include "engine/record/file/connection.h"

static sqlite3 *db;
static char *failure;
/* The prepared statements, by the address of their text. */
static GHashTable *statements;
/* The statement that was begun last, and how many of its parameters are bound. */
static sqlite3_stmt *current;
static int bound;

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

const char *bw_writer_failure(void)
{
    return qatomic_read(&failure);
}

void bw_sql_execute(const char *text)
{
    if (!failure) {
        bw_writer_check(sqlite3_exec(db, text, NULL, NULL, NULL));
    }
}

sqlite3_stmt *bw_sql_begin(const char *text)
{
    current = g_hash_table_lookup(statements, text);
    if (!current) {
        bw_writer_check(sqlite3_prepare_v2(db, text, -1, &current, NULL));
        g_hash_table_insert(statements, (gpointer)text, current);
    }
    bound = 0;
    return current;
}

void bw_sql_put_null(void)
{
    sqlite3_bind_null(current, ++bound);
}

void bw_sql_put_number(int64_t number)
{
    sqlite3_bind_int64(current, ++bound, number);
}

void bw_sql_put_text(const char *text)
{
    sqlite3_bind_text(current, ++bound, text, -1, SQLITE_STATIC);
}

void bw_sql_put_blob(const void *data, size_t size)
{
    sqlite3_bind_blob64(current, ++bound, data, size, SQLITE_TRANSIENT);
}

void bw_sql_give_bytes(GBytes *bytes)
{
    size_t size;
    void *data = g_bytes_unref_to_data(bytes, &size);

    sqlite3_bind_blob64(current, ++bound, data, size, g_free);
}

void bw_sql_put_packed(const void *data, size_t size)
{
    bw_sql_give_bytes(bw_pack(data, size));
}

void bw_sql_put_packed_bytes(GBytes *bytes)
{
    bw_sql_put_packed(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
}

int64_t bw_sql_run(void)
{
    int result = failure ? SQLITE_DONE : sqlite3_step(current);
    int64_t selected = result == SQLITE_ROW ? sqlite3_column_int64(current, 0) : 0;

    bw_writer_check(result);
    sqlite3_reset(current);
    return selected;
}

static void finalize(gpointer statement)
{
    sqlite3_finalize(statement);
}

sqlite3 *bw_sql_open(const char *path, const char *journal_mode)
{
    g_autofree char *settings = g_strdup_printf(
        "PRAGMA journal_mode = %s; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -%" PRIu64,
        journal_mode, BW_CACHE_FOR_SQLITE / KiB);

    statements = statements ?: g_hash_table_new_full(NULL, NULL, NULL, finalize);
    bw_writer_check(sqlite3_open_v2(path, &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL));
    sqlite3_busy_timeout(db, BW_WRITER_BUSY_MS);
    sqlite3_limit(db, SQLITE_LIMIT_ATTACHED, 0);
    bw_sql_execute(settings);
    bw_sql_execute("PRAGMA temp_store = MEMORY");
    return db;
}

void bw_sql_close(void)
{
    g_hash_table_remove_all(statements);
    sqlite3_close(g_steal_pointer(&db));
}
