/*
 * Two VFSs for SQLite, on top of its default one. Both decrypt a database that starts with a label
 * whose key is in the keyring, with its WAL and its journal. Both encrypt each temporary file with
 * a key of its own. They differ in what they do with a plain database.
 *
 * `PRAGMA key_id` gives the id of a database's key in hex, and no row for a plain database.
 */
#pragma once

#include <sqlite3.h>

#define BW_VFS_FOR_ANY "backwalk-any"
#define BW_VFS_FOR_ENCRYPTED "backwalk-encrypted"

/* Python may have an SQLite of its own, so the library links none, and is told these. */
typedef struct BwSqlite {
    sqlite3_vfs *(*vfs_find)(const char *name);
    int (*vfs_register)(sqlite3_vfs *vfs, int is_default);
    sqlite3_file *(*database_file_object)(const char *side_file);
    char *(*mprintf)(const char *format, ...);
} BwSqlite;

/* Call it once. It returns a result code of SQLite's. */
int bw_vfs_register(const BwSqlite *functions);

/* The same, as the entry point of a loadable extension. */
int bw_vfs_load(sqlite3 *db, char **message, const sqlite3_api_routines *api);
