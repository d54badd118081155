#include <stdio.h>
#include <string.h>

/* Without this, the header would turn each of SQLite's functions into a macro. */
#define SQLITE_CORE
#include <sqlite3ext.h>

#include "engine/encryption/blocks.h"
#include "engine/encryption/keyring.h"
#include "engine/encryption/vfs.h"

#define DATABASE_HEADER 100

typedef enum Access { PLAIN, ENCRYPTED, REFUSED } Access;

/* The default VFS's own file follows it in memory. */
typedef struct File {
    sqlite3_file methods;
    Access access;
    BwBlocks blocks;
} File;

static BwSqlite sqlite;
static sqlite3_vfs *default_vfs, for_any, for_encrypted;

#define PASS_ON(file, method, ...)                                                                 \
    ((File *)(file))                                                                               \
        ->blocks.stored->pMethods->method(((File *)(file))->blocks.stored, ##__VA_ARGS__)

/*
 * After a crash, or beside a writer, SQLite reads bytes that may be torn, and checks them itself.
 * There, a block that is not authentic must look as a torn one does. Nothing of it is used.
 */
static int excuse(BwFileKind kind, void *data, int size, sqlite3_int64 offset)
{
    if (kind == BW_FILE_JOURNAL && size == BW_DATABASE_PAGE) {
        return SQLITE_IOERR_SHORT_READ;
    }
    if (kind == BW_FILE_JOURNAL || (kind == BW_FILE_WAL && size != BW_DATABASE_PAGE) ||
        (kind == BW_FILE_DATABASE && offset + size <= DATABASE_HEADER)) {
        memset(data, 0, size);
        return SQLITE_OK;
    }
    return SQLITE_CORRUPT;
}

static int read_file(sqlite3_file *opaque, void *data, int size, sqlite3_int64 offset)
{
    File *file = (File *)opaque;
    int result = SQLITE_CORRUPT;

    if (file->access == PLAIN) {
        return PASS_ON(file, xRead, data, size, offset);
    }
    if (file->access == ENCRYPTED) {
        result = bw_blocks_read(&file->blocks, data, size, offset);
    }
    return result == SQLITE_CORRUPT ? excuse(file->blocks.kind, data, size, offset) : result;
}

static int write_file(sqlite3_file *opaque, const void *data, int size, sqlite3_int64 offset)
{
    File *file = (File *)opaque;

    return file->access == PLAIN       ? PASS_ON(file, xWrite, data, size, offset)
           : file->access == ENCRYPTED ? bw_blocks_write(&file->blocks, data, size, offset)
                                       : SQLITE_NOTADB;
}

static int truncate_file(sqlite3_file *opaque, sqlite3_int64 size)
{
    File *file = (File *)opaque;

    return file->access == PLAIN       ? PASS_ON(file, xTruncate, size)
           : file->access == ENCRYPTED ? bw_blocks_truncate(&file->blocks, size)
                                       : SQLITE_NOTADB;
}

static int measure_file(sqlite3_file *opaque, sqlite3_int64 *size)
{
    File *file = (File *)opaque;

    return file->access == PLAIN       ? PASS_ON(file, xFileSize, size)
           : file->access == ENCRYPTED ? bw_blocks_size(&file->blocks, size)
                                       : SQLITE_NOTADB;
}

static char *in_hex(const BwKey *key)
{
    char text[2 * sizeof(key->id) + 1];

    for (size_t i = 0; i < sizeof(key->id); i++) {
        snprintf(text + 2 * i, 3, "%02x", key->id[i]);
    }
    return sqlite.mprintf("%s", text);
}

static int control_file(sqlite3_file *opaque, int operation, void *argument)
{
    File *file = (File *)opaque;
    char **pragma = argument;

    if (file->access == ENCRYPTED) {
        if (operation == SQLITE_FCNTL_PRAGMA && !strcmp(pragma[1], "key_id")) {
            pragma[0] = in_hex(&file->blocks.key);
            return SQLITE_OK;
        }
        /* With these, the default VFS would size the file by itself. */
        if (operation == SQLITE_FCNTL_SIZE_HINT || operation == SQLITE_FCNTL_CHUNK_SIZE) {
            return SQLITE_OK;
        }
    }
    return PASS_ON(file, xFileControl, operation, argument);
}

static int close_file(sqlite3_file *file)
{
    bw_key_wipe(&((File *)file)->blocks.key);
    return PASS_ON(file, xClose);
}

/* No write of a block is atomic, whatever the file system promises for a page. */
static int characteristics(sqlite3_file *file)
{
    return PASS_ON(file, xDeviceCharacteristics) & SQLITE_IOCAP_POWERSAFE_OVERWRITE;
}

static int sync_file(sqlite3_file *file, int flags)
{
    return PASS_ON(file, xSync, flags);
}

static int lock(sqlite3_file *file, int level)
{
    return PASS_ON(file, xLock, level);
}

static int unlock(sqlite3_file *file, int level)
{
    return PASS_ON(file, xUnlock, level);
}

static int check_reserved_lock(sqlite3_file *file, int *is_held)
{
    return PASS_ON(file, xCheckReservedLock, is_held);
}

static int sector_size(sqlite3_file *file)
{
    return PASS_ON(file, xSectorSize);
}

static int map_shm(sqlite3_file *file, int region, int size, int extends, void volatile **memory)
{
    return PASS_ON(file, xShmMap, region, size, extends, memory);
}

static int lock_shm(sqlite3_file *file, int first, int count, int flags)
{
    return PASS_ON(file, xShmLock, first, count, flags);
}

static void fence_shm(sqlite3_file *file)
{
    PASS_ON(file, xShmBarrier);
}

static int unmap_shm(sqlite3_file *file, int deletes)
{
    return PASS_ON(file, xShmUnmap, deletes);
}

/* Version 2 has no way to map a file's pages. */
static const sqlite3_io_methods methods = {
    .iVersion = 2,
    .xClose = close_file,
    .xRead = read_file,
    .xWrite = write_file,
    .xTruncate = truncate_file,
    .xSync = sync_file,
    .xFileSize = measure_file,
    .xLock = lock,
    .xUnlock = unlock,
    .xCheckReservedLock = check_reserved_lock,
    .xFileControl = control_file,
    .xSectorSize = sector_size,
    .xDeviceCharacteristics = characteristics,
    .xShmMap = map_shm,
    .xShmLock = lock_shm,
    .xShmBarrier = fence_shm,
    .xShmUnmap = unmap_shm,
};

static Access access_to_database(File *file, bool may_be_plain)
{
    BwLabel *label = &file->blocks.label;
    int result = PASS_ON(file, xRead, label, sizeof(*label), 0);

    if (result != SQLITE_OK && result != SQLITE_IOERR_SHORT_READ) {
        return REFUSED;
    }
    if (memcmp(label->magic, BW_LABEL_MAGIC, sizeof(label->magic))) {
        return may_be_plain ? PLAIN : REFUSED;
    }
    return bw_keyring_find(label->key_id, &file->blocks.key) ? ENCRYPTED : REFUSED;
}

static int open_file(sqlite3_vfs *vfs, const char *name, sqlite3_file *opaque, int flags,
                     int *granted)
{
    File *file = (File *)opaque;
    sqlite3_file *stored = (sqlite3_file *)(file + 1);
    int result;

    *file = (File){.access = ENCRYPTED, .blocks = {.stored = stored, .kind = BW_FILE_TEMPORARY}};
    /* Backwalk writes none, and SQLite would delete the file that a forged journal names as one. */
    if (flags & SQLITE_OPEN_SUPER_JOURNAL) {
        return SQLITE_CANTOPEN;
    }
    result = default_vfs->xOpen(default_vfs, name, stored, flags, granted);
    file->methods.pMethods = stored->pMethods ? &methods : NULL;
    if (result != SQLITE_OK) {
        return result;
    }
    if (!name || flags & SQLITE_OPEN_DELETEONCLOSE) {
        bw_key_invent(&file->blocks.key);
    } else if (flags & SQLITE_OPEN_MAIN_DB) {
        file->blocks.kind = BW_FILE_DATABASE;
        file->access = access_to_database(file, vfs == &for_any);
    } else {
        *file = *(File *)sqlite.database_file_object(name);
        file->blocks.stored = stored;
        file->blocks.kind = flags & SQLITE_OPEN_WAL ? BW_FILE_WAL : BW_FILE_JOURNAL;
    }
    return SQLITE_OK;
}

int bw_vfs_register(const BwSqlite *functions)
{
    if (!bw_cipher_init()) {
        return SQLITE_ERROR;
    }
    sqlite = *functions;
    default_vfs = sqlite.vfs_find(NULL);
    for_any = *default_vfs;
    for_any.szOsFile += sizeof(File);
    for_any.xOpen = open_file;
    for_encrypted = for_any;
    for_any.zName = BW_VFS_FOR_ANY;
    for_encrypted.zName = BW_VFS_FOR_ENCRYPTED;
    return sqlite.vfs_register(&for_any, false) ?: sqlite.vfs_register(&for_encrypted, false);
}

int bw_vfs_load(__attribute__((unused)) sqlite3 *db, __attribute__((unused)) char **message,
                const sqlite3_api_routines *api)
{
    BwSqlite functions = {api->vfs_find, api->vfs_register, api->database_file_object,
                          api->mprintf};

    return bw_vfs_register(&functions) ?: SQLITE_OK_LOAD_PERMANENTLY;
}
