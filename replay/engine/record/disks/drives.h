/*
 * The drives that the guest has. A drive is one medium of one size, so a medium that is changed or
 * resized gets a new number. All of this folder runs under the BQL, in QEMU's main context.
 */
#pragma once

#include "block/block_int.h"
#include "qemu/hbitmap.h"
#include "system/block-backend.h"

#include "engine/format/disk.h"

typedef struct BwDrive {
    unsigned number;
    /* NULL once the medium is gone. */
    BlockBackend *backend;
    uint64_t size;
    /* False for a folder that QEMU shows as a disk. */
    bool has_image;
    /* Whether the guest's writes reach that image, which they do not with -snapshot. */
    bool changes_image;
    /* Whether its reads reach RAM in pieces, over several steps. */
    bool is_slow_to_deliver;
    /* By the chunk: the starting image's hash has been taken, it was all zeros, it was written. */
    HBitmap *hashed, *blank, *touched;
    /* By the block, which is 4 KiB up to a drive of 4 TiB: the file has the starting image's
     * content. */
    HBitmap *saved;
} BwDrive;

static inline BdrvChild *bw_root_of(BlockBackend *backend)
{
    return (BdrvChild *)blk_root(backend);
}

/* Of BwDrive, by their numbers. NULL before bw_drives_start. */
extern GPtrArray *bw_drives;

/* Numbers the drives that the machine has, in the order in which QEMU opened them. */
void bw_drives_start(void (*on_new)(BwDrive *drive));

/* NULL for what is not the guest's, and before the start. */
BwDrive *bw_drive_of(BlockBackend *backend);

/* These bypass the hooks, and any limit on the guest's rate. The buffer is NULL after an error. */
uint8_t *coroutine_fn bw_drive_read(BwDrive *drive, uint64_t start, uint64_t size);
/* Whether the image says that it has zeros at `start`. `*run` is how far that answer holds. */
bool coroutine_fn bw_drive_has_hole(BwDrive *drive, uint64_t start, uint64_t end, uint64_t *run);
