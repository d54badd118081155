/* A protocol driver for QEMU's block layer, on the encrypted temporary files of our VFS. */
#include "engine/qemu.h"

#include <sqlite3.h>

#include "block/block_int.h"
#include "block/thread-pool.h"
#include "qemu/module.h"
#include "qobject/qdict.h"

#include "engine/process/key.h"
#include "engine/record/devices/overlay_hooks.h"

#define PROTOCOL "encrypted-overlay"
#define LARGEST_TRANSFER (16 * MiB)

typedef struct Overlay {
    sqlite3_file *file;
    /* A write to a part of a block reads the block first. */
    CoMutex lock;
} Overlay;

typedef struct Transfer {
    sqlite3_file *file;
    QEMUIOVector *pieces;
    int64_t offset, size;
    bool is_write;
} Transfer;

/* By their names. QEMU opens each several times, so a file lasts as long as the process. */
static GHashTable *files;

char *bw_overlay_name(void)
{
    static unsigned count;

    return bw_key ? g_strdup_printf(PROTOCOL ":%u", count++) : NULL;
}

const char *bw_overlay_driver(void)
{
    return bw_key ? PROTOCOL : "file";
}

static int error_number(int result)
{
    return result == SQLITE_OK || result == SQLITE_IOERR_SHORT_READ ? 0
           : result == SQLITE_FULL                                  ? -ENOSPC
                                                                    : -EIO;
}

static int coroutine_fn create(BlockDriver *driver G_GNUC_UNUSED, const char *name,
                               QemuOpts *options G_GNUC_UNUSED, Error **errp)
{
    const int flags = SQLITE_OPEN_TEMP_JOURNAL | SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE |
                      SQLITE_OPEN_EXCLUSIVE | SQLITE_OPEN_DELETEONCLOSE;
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);
    g_autofree sqlite3_file *file = g_malloc0(vfs->szOsFile);

    if (vfs->xOpen(vfs, NULL, file, flags, NULL)) {
        error_setg(errp, "cannot make a temporary file; TMPDIR can name a folder for it");
        return -EIO;
    }
    files = files ?: g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_insert(files, g_strdup(name), g_steal_pointer(&file));
    return 0;
}

static int open_overlay(BlockDriverState *bs, QDict *options, int flags G_GNUC_UNUSED, Error **errp)
{
    Overlay *overlay = bs->opaque;

    overlay->file = files ? g_hash_table_lookup(files, bs->filename) : NULL;
    if (!overlay->file) {
        error_setg(errp, "there is no such overlay");
        return -ENOENT;
    }
    qdict_del(options, "filename");
    qemu_co_mutex_init(&overlay->lock);
    return 0;
}

static void set_limits(BlockDriverState *bs, Error **errp G_GNUC_UNUSED)
{
    bs->bl.max_transfer = LARGEST_TRANSFER;
}

static int carry_out(void *opaque)
{
    Transfer *transfer = opaque;
    sqlite3_file *file = transfer->file;
    g_autofree uint8_t *data = g_malloc(transfer->size);
    int result;

    if (transfer->is_write) {
        qemu_iovec_to_buf(transfer->pieces, 0, data, transfer->size);
        result = file->pMethods->xWrite(file, data, transfer->size, transfer->offset);
    } else {
        result = file->pMethods->xRead(file, data, transfer->size, transfer->offset);
        qemu_iovec_from_buf(transfer->pieces, 0, data, transfer->size);
    }
    return error_number(result);
}

/* On another thread, since the guest stands still while the main loop works. */
static int coroutine_fn submit(Overlay *overlay, Transfer transfer)
{
    QEMU_LOCK_GUARD(&overlay->lock);
    transfer.file = overlay->file;
    return thread_pool_submit_co(carry_out, &transfer);
}

static int coroutine_fn read_overlay(BlockDriverState *bs, int64_t offset, int64_t size,
                                     QEMUIOVector *pieces, BdrvRequestFlags flags G_GNUC_UNUSED)
{
    return submit(bs->opaque, (Transfer){NULL, pieces, offset, size, false});
}

static int coroutine_fn write_overlay(BlockDriverState *bs, int64_t offset, int64_t size,
                                      QEMUIOVector *pieces, BdrvRequestFlags flags G_GNUC_UNUSED)
{
    return submit(bs->opaque, (Transfer){NULL, pieces, offset, size, true});
}

static int coroutine_fn resize(BlockDriverState *bs, int64_t size, bool exact G_GNUC_UNUSED,
                               PreallocMode mode G_GNUC_UNUSED,
                               BdrvRequestFlags flags G_GNUC_UNUSED, Error **errp)
{
    Overlay *overlay = bs->opaque;
    int error;

    QEMU_LOCK_GUARD(&overlay->lock);
    if ((error = error_number(overlay->file->pMethods->xTruncate(overlay->file, size)))) {
        error_setg_errno(errp, -error, "cannot resize a temporary file");
    }
    return error;
}

static int64_t coroutine_fn measure(BlockDriverState *bs)
{
    sqlite3_file *file = ((Overlay *)bs->opaque)->file;
    sqlite3_int64 size;

    return error_number(file->pMethods->xFileSize(file, &size)) ?: size;
}

static QemuOptsList no_options = {
    .name = PROTOCOL,
    .head = QTAILQ_HEAD_INITIALIZER(no_options.head),
    .desc = {{NULL}},
};

static BlockDriver driver = {
    .format_name = PROTOCOL,
    .protocol_name = PROTOCOL,
    .instance_size = sizeof(Overlay),
    .bdrv_needs_filename = true,
    .create_opts = &no_options,
    .bdrv_co_create_opts = create,
    .bdrv_open = open_overlay,
    .bdrv_refresh_limits = set_limits,
    .bdrv_co_preadv = read_overlay,
    .bdrv_co_pwritev = write_overlay,
    .bdrv_co_truncate = resize,
    .bdrv_co_getlength = measure,
};

static void register_driver(void)
{
    if (bw_key) {
        bdrv_register(&driver);
    }
}

block_init(register_driver);
