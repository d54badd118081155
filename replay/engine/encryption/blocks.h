/*
 * A file of sealed blocks, which reads and writes like a plain one. db-schema/README.md has the
 * layout. Blocks end where SQLite's own writes do, so a torn write harms nothing that it would not
 * harm in a plain file. The size is always a whole number of blocks.
 */
#pragma once

#include <sqlite3.h>

#include "engine/encryption/cipher.h"

#define BW_LABEL_MAGIC "Backwalk crypt 1"

/* Each block of a database starts with this, so the loss of one block does not lose the salt. */
typedef struct BwLabel {
    char magic[16];
    uint8_t salt[BW_SALT_SIZE];
    uint8_t key_id[16];
    uint8_t file_id[16];
    uint8_t checksum[4];
} BwLabel;

enum {
    BW_DATABASE_PAGE = 16384,
    BW_STORED_PAGE = sizeof(BwLabel) + BW_SEAL_SIZE + BW_DATABASE_PAGE,
};

/* The letters are part of each block's context. */
typedef enum BwFileKind {
    BW_FILE_DATABASE = 'D',
    BW_FILE_WAL = 'W',
    BW_FILE_JOURNAL = 'J',
    BW_FILE_TEMPORARY = 'T',
} BwFileKind;

/* A WAL and a journal have the key and the label of their database. */
typedef struct BwBlocks {
    sqlite3_file *stored;
    BwFileKind kind;
    BwKey key;
    BwLabel label;
} BwBlocks;

/* As the methods of an sqlite3_file. A block that is not authentic gives SQLITE_CORRUPT. */
int bw_blocks_read(const BwBlocks *file, uint8_t *data, int64_t size, int64_t offset);
int bw_blocks_write(const BwBlocks *file, const uint8_t *data, int64_t size, int64_t offset);
int bw_blocks_truncate(const BwBlocks *file, int64_t size);
int bw_blocks_size(const BwBlocks *file, sqlite3_int64 *size);
