/*
 * Looks after the write-ahead log of a live file: flushes it to the disk, moves it into the file,
 * says when a reader prevents that, and leaves a mark for as long as the file lacks what it has.
 *
 * The mark is one or two bytes past the file's last page. SQLite ignores them, and cuts them off
 * whenever any program has moved all of the log into the file. So a marked file with no log beside
 * it has been parted from it, and one with no mark is whole.
 */
#pragma once

#include <sqlite3.h>

void bw_wal_open(sqlite3 *db, const char *path);
void bw_wal_before_commit(void);

/* Call it after the connection is closed. */
void bw_wal_close(void);
