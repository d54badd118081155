/*
 * Keeps rows where they were written, so that a truncated file loses only its later times.
 *
 * SQLite keeps a small table in its root page. When that overflows, all rows so far move to the
 * file's end. After that, rows that are added in order never move. So each table that a replay
 * needs is made to overflow as soon as it has two rows, into spare pages at the file's front.
 */
#pragma once

/* The SQL to run once the rows of this checkpoint are stored. Mostly it is empty. */
const char *bw_layout_script(int64_t checkpoint);
