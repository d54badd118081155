#include <string.h>
#include <sys/param.h>

#include "engine/encryption/blocks.h"

enum {
    WAL_HEADER = 32,
    FRAME_HEADER = 24,
    FRAME = FRAME_HEADER + BW_DATABASE_PAGE,
    /* SQLite starts a new sector of the journal after each sync. */
    JOURNAL_SECTOR = 512,
    TEMPORARY_PAGE = 4096,
};

/* It ties a block to its file and its place. */
typedef struct __attribute__((packed)) Context {
    BwLabel label;
    uint8_t kind;
    int64_t number;
} Context;

static int label_size(const BwBlocks *file)
{
    return file->kind == BW_FILE_DATABASE ? sizeof(BwLabel) : 0;
}

static int overhead(const BwBlocks *file)
{
    return label_size(file) + BW_SEAL_SIZE;
}

static int even_block_size(const BwBlocks *file)
{
    return file->kind == BW_FILE_DATABASE  ? BW_DATABASE_PAGE
           : file->kind == BW_FILE_JOURNAL ? JOURNAL_SECTOR
                                           : TEMPORARY_PAGE;
}

/* Where a block starts in the plain file. In a WAL, each header and each page is a block. */
static int64_t start_of(const BwBlocks *file, int64_t number)
{
    if (file->kind != BW_FILE_WAL) {
        return number * even_block_size(file);
    }
    return number ? WAL_HEADER + (number - 1) / 2 * FRAME + (number - 1) % 2 * FRAME_HEADER : 0;
}

static int64_t stored_start_of(const BwBlocks *file, int64_t number)
{
    return start_of(file, number) + number * overhead(file);
}

static int size_of(const BwBlocks *file, int64_t number)
{
    return start_of(file, number + 1) - start_of(file, number);
}

/* The block that holds an offset, if each block is `extra` bytes longer than its plain ones. */
static int64_t block_at(const BwBlocks *file, int64_t offset, int extra)
{
    if (file->kind != BW_FILE_WAL) {
        return offset / (even_block_size(file) + extra);
    }
    if ((offset -= WAL_HEADER + extra) < 0) {
        return 0;
    }
    return 1 + offset / (FRAME + 2 * extra) * 2 +
           (offset % (FRAME + 2 * extra) >= FRAME_HEADER + extra);
}

static int count_blocks(const BwBlocks *file, int64_t *count)
{
    sqlite3_int64 size = 0;
    int result = file->stored->pMethods->xFileSize(file->stored, &size);

    *count = block_at(file, size, overhead(file));
    return result;
}

static int read_block(const BwBlocks *file, int64_t number, uint8_t *plain)
{
    Context context = {file->label, file->kind, number};
    uint8_t stored[BW_STORED_PAGE];
    int size = size_of(file, number);
    int result = file->stored->pMethods->xRead(file->stored, stored, size + overhead(file),
                                               stored_start_of(file, number));

    if (result != SQLITE_OK) {
        return result;
    }
    return !memcmp(stored, &file->label, label_size(file)) &&
                   bw_unseal(&file->key, &context, sizeof(context), stored + label_size(file), size,
                             plain)
               ? SQLITE_OK
               : SQLITE_CORRUPT;
}

static int write_block(const BwBlocks *file, int64_t number, const uint8_t *plain)
{
    Context context = {file->label, file->kind, number};
    uint8_t stored[BW_STORED_PAGE];
    int size = size_of(file, number);

    memcpy(stored, &file->label, label_size(file));
    bw_seal(&file->key, &context, sizeof(context), plain, size, stored + label_size(file));
    return file->stored->pMethods->xWrite(file->stored, stored, size + overhead(file),
                                          stored_start_of(file, number));
}

/* A hole would not be authentic, so the blocks before `number` are written as zeros. */
static int grow_to(const BwBlocks *file, int64_t number)
{
    static const uint8_t zeros[BW_DATABASE_PAGE];
    int64_t count;
    int result = count_blocks(file, &count);

    while (result == SQLITE_OK && count < number) {
        result = write_block(file, count++, zeros);
    }
    return result;
}

int bw_blocks_read(const BwBlocks *file, uint8_t *data, int64_t size, int64_t offset)
{
    for (int64_t number = block_at(file, offset, 0); size; number++) {
        uint8_t plain[BW_DATABASE_PAGE];
        int skipped = offset - start_of(file, number);
        int wanted = MIN(size, size_of(file, number) - skipped);
        bool is_whole = wanted == size_of(file, number);
        int result = read_block(file, number, is_whole ? data : plain);

        if (result != SQLITE_OK) {
            memset(data, 0, size);
            return result;
        }
        if (!is_whole) {
            memcpy(data, plain + skipped, wanted);
        }
        data += wanted, offset += wanted, size -= wanted;
    }
    return SQLITE_OK;
}

static int write_part(const BwBlocks *file, int64_t number, const uint8_t *data, int size,
                      int skipped)
{
    uint8_t plain[BW_DATABASE_PAGE];
    int result = read_block(file, number, plain);

    /* A writer may come upon the torn end of a journal that was never in force. */
    if (result == SQLITE_IOERR_SHORT_READ ||
        (result == SQLITE_CORRUPT && file->kind == BW_FILE_JOURNAL)) {
        memset(plain, 0, size_of(file, number));
    } else if (result != SQLITE_OK) {
        return result;
    }
    memcpy(plain + skipped, data, size);
    return write_block(file, number, plain);
}

int bw_blocks_write(const BwBlocks *file, const uint8_t *data, int64_t size, int64_t offset)
{
    int64_t number = block_at(file, offset, 0);
    int result = grow_to(file, number);

    for (; size && result == SQLITE_OK; number++) {
        int skipped = offset - start_of(file, number);
        int given = MIN(size, size_of(file, number) - skipped);

        result = given == size_of(file, number) ? write_block(file, number, data)
                                                : write_part(file, number, data, given, skipped);
        data += given, offset += given, size -= given;
    }
    return result;
}

int bw_blocks_truncate(const BwBlocks *file, int64_t size)
{
    int64_t count = size ? block_at(file, size - 1, 0) + 1 : 0;
    int result = grow_to(file, count);

    /* An empty database keeps its label, or it would be taken for a plain one. */
    return result
               ?: file->stored->pMethods->xTruncate(
                      file->stored, MAX(stored_start_of(file, count), label_size(file)));
}

int bw_blocks_size(const BwBlocks *file, sqlite3_int64 *size)
{
    int64_t count;
    int result = count_blocks(file, &count);

    *size = start_of(file, count);
    return result;
}
