/* The recorder's connection to its file. The first failure ends the recording, and is kept. */
#pragma once

#include <sqlite3.h>

/* No part of Backwalk takes the write lock of a live file. Only another program can. */
#define BW_WRITER_BUSY_MS 60000

/* Ends the recording, and writes nothing more. */
void bw_writer_fail(char *reason);

/* The same if this is an error of SQLite's. */
void bw_writer_check(int result);

/* Why nothing more is being written, or NULL. */
const char *bw_writer_failure(void);

sqlite3 *bw_sql_open(const char *path, const char *journal_mode);
void bw_sql_close(void);
void bw_sql_execute(const char *text);

/*
 * Starts a statement. It is prepared once, and known by its address, so `text` must be a constant.
 */
sqlite3_stmt *bw_sql_begin(const char *text);
/* Each binds the statement's next parameter. */
void bw_sql_put_null(void);
void bw_sql_put_number(int64_t number);
void bw_sql_put_text(const char *text);
void bw_sql_put_blob(const void *data, size_t size);
void bw_sql_give_bytes(GBytes *bytes);
void bw_sql_put_packed(const void *data, size_t size);
void bw_sql_put_packed_bytes(GBytes *bytes);
/* Runs the statement, and returns the number that it selects, or 0. */
int64_t bw_sql_run(void);
