#include "engine/qemu.h"

#include "hw/qdev-core.h"
#include "qobject/qdict.h"

#include "engine/record/disks/drives.h"
#include "engine/record/disks/hooks.h"
#include "engine/record/file/disk_rows.h"

#define LEAST_BLOCK_BITS 12
#define MOST_BLOCKS_BITS 30
#define LARGEST_DRIVE (256 * TiB)

GPtrArray *bw_drives;
/* From each back end to the drive that it has now. */
static GHashTable *current;
static void (*announce)(BwDrive *drive);

static uint64_t size_of(BlockBackend *backend)
{
    return blk_bs(backend)->total_sectors * BDRV_SECTOR_SIZE;
}

static HBitmap *bitmap_of_chunks(uint64_t size)
{
    return hbitmap_alloc(size, ctz32(BW_DISK_CHUNK));
}

static BwDrive *add(BlockBackend *backend)
{
    Object *device = OBJECT(blk_get_attached_dev(backend));
    BlockDriverState *top = bdrv_skip_filters(blk_bs(backend));
    bool is_snapshot = top->open_flags & BDRV_O_TEMPORARY && top->backing;
    BlockDriverState *image = is_snapshot ? bdrv_skip_filters(top->backing->bs) : top, *bottom;
    const char *format = bdrv_get_format_name(image);
    g_autofree char *text = NULL;
    BwDrive *drive = g_new0(BwDrive, 1);

    for (bottom = image; bottom->file;) {
        bottom = bottom->file->bs;
    }
    drive->number = bw_drives->len;
    drive->backend = backend;
    drive->size = size_of(backend);
    drive->has_image = strcmp(bdrv_get_format_name(bottom), "vvfat");
    text = g_strconcat(
        object_get_typename(device), "\n", format, drive->has_image ? "\n" : "\nfat:",
        drive->has_image ? image->filename : qdict_get_try_str(bottom->options, "dir"), NULL);
    drive->changes_image = drive->has_image && !is_snapshot && !bdrv_is_read_only(top);
    drive->is_slow_to_deliver = object_dynamic_cast(device, "scsi-device");
    drive->hashed = bitmap_of_chunks(drive->size);
    drive->blank = bitmap_of_chunks(drive->size);
    drive->touched = bitmap_of_chunks(drive->size);
    drive->saved = hbitmap_alloc(
        drive->size, MAX(LEAST_BLOCK_BITS, 64 - clz64(drive->size - 1) - MOST_BLOCKS_BITS));
    g_ptr_array_add(bw_drives, drive);
    g_hash_table_insert(current, backend, drive);
    bw_disk_rows_add((BwDiskRow){drive->number, BW_DISK_ROW_DRIVE, 0, drive->size}, text,
                     strlen(text));
    announce(drive);
    return drive;
}

void bw_disk_on_removal(BlockBackend *backend)
{
    BwDrive *drive = current ? g_hash_table_lookup(current, backend) : NULL;

    if (drive) {
        drive->backend = NULL;
        g_hash_table_remove(current, backend);
    }
}

BwDrive *bw_drive_of(BlockBackend *backend)
{
    BwDrive *drive;

    if (!current || !blk_get_attached_dev(backend) || !blk_bs(backend) || !blk_bs(backend)->drv) {
        return NULL;
    }
    drive = g_hash_table_lookup(current, backend);
    if (drive && drive->size == size_of(backend)) {
        return drive;
    }
    /* A resize drains the requests first, so none uses the old drive. */
    bw_disk_on_removal(backend);
    if (!size_of(backend) || size_of(backend) >= LARGEST_DRIVE ||
        bw_drives->len == BW_MOST_DRIVES) {
        return NULL;
    }
    return add(backend);
}

void bw_drives_start(void (*on_new)(BwDrive *drive))
{
    announce = on_new;
    bw_drives = g_ptr_array_new();
    current = g_hash_table_new(NULL, NULL);
    for (BlockBackend *backend = NULL; (backend = blk_all_next(backend));) {
        bw_drive_of(backend);
    }
}

uint8_t *coroutine_fn bw_drive_read(BwDrive *drive, uint64_t start, uint64_t size)
{
    uint8_t *buffer = g_malloc(size);

    if (bdrv_co_pread(bw_root_of(drive->backend), start, size, buffer, 0) < 0) {
        g_clear_pointer(&buffer, g_free);
    }
    return buffer;
}

bool coroutine_fn bw_drive_has_hole(BwDrive *drive, uint64_t start, uint64_t end, uint64_t *run)
{
    int64_t same = 0;
    int status = bdrv_co_block_status_above(blk_bs(drive->backend), NULL, start, end - start, &same,
                                            NULL, NULL);
    bool has_answer = status >= 0 && same > 0;

    *run = has_answer ? (uint64_t)same : end - start;
    return has_answer && status & BDRV_BLOCK_ZERO;
}
