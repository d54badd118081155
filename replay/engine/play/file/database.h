/* The connection to a recording, which is untrusted. SQLite's errors fail the request as damage. */
#pragma once

#include <sqlite3.h>

void bw_database_open(const char *path);
sqlite3_stmt *bw_database_prepare(const char *text);

/* Starts a statement anew, with up to two numbers. */
sqlite3_stmt *bw_database_query(sqlite3_stmt *statement, int64_t first, int64_t second);
bool bw_database_next_row(sqlite3_stmt *rows);

/* Appends what a column's frame holds. False if it is damaged, or holds more than `limit`. */
bool bw_database_unpack(sqlite3_stmt *row, int column, size_t limit, GByteArray *out);

bool bw_database_is_locked(void);

/* Gives up the file's lock, which any read takes. Call it when a request ends. */
void bw_database_release(void);
