/*
 * Every device's requests pass through here. Each is logged in the step in which QEMU's block layer
 * completes it, which is before the device can tell the guest. Requests that overlap take turns,
 * so the order of the log is the order in which the image changed.
 */
#include "engine/qemu.h"

#include "engine/record/disks/drives.h"
#include "engine/record/disks/hooks.h"
#include "engine/record/disks/images.h"
#include "engine/record/disks/transfers.h"
#include "engine/record/file/disk_rows.h"

#define CHUNK ((uint64_t)BW_DISK_CHUNK)
/* A discard of data is made in slices, each of which is read before and after. */
#define SLICE ((uint64_t)16 * MiB)

typedef struct Turn {
    BwDrive *drive;
    uint64_t start, size;
    bool writes;
    CoQueue waiting;
    QLIST_ENTRY(Turn) link;
} Turn;

static QLIST_HEAD(, Turn) in_flight;

static Turn *obstacle_to(const Turn *turn)
{
    Turn *other;

    QLIST_FOREACH(other, &in_flight, link)
    {
        if (other->drive == turn->drive && (other->writes || turn->writes) &&
            ranges_overlap(other->start, other->size, turn->start, turn->size)) {
            break;
        }
    }
    return other;
}

static void coroutine_fn take_turn(Turn *turn)
{
    for (Turn *other; (other = obstacle_to(turn));) {
        qemu_co_queue_wait(&other->waiting, NULL);
    }
    qemu_co_queue_init(&turn->waiting);
    QLIST_INSERT_HEAD(&in_flight, turn, link);
}

static void coroutine_fn end_turn(Turn *turn)
{
    QLIST_REMOVE(turn, link);
    qemu_co_queue_restart_all(&turn->waiting);
}

typedef void Logger(BwDrive *drive, uint64_t start, uint64_t size, const uint8_t *content);

static void log_buffers(const Turn *turn, QEMUIOVector *buffers, size_t skipped, Logger *log)
{
    static uint8_t content[CHUNK];

    for (uint64_t at = 0; at < turn->size; at += CHUNK) {
        uint64_t size = MIN(CHUNK, turn->size - at);

        qemu_iovec_to_buf(buffers, skipped + at, content, size);
        log(turn->drive, turn->start + at, size, content);
    }
}

/* Logs what the image holds. */
static void coroutine_fn log_as_found(BwDrive *drive, uint64_t start, uint64_t end, Logger *log)
{
    for (uint64_t at = start, size; at < end; at += size) {
        g_autofree uint8_t *content = NULL;

        if (bw_drive_has_hole(drive, at, end, &size) ||
            (content = bw_drive_read(drive, at, size = MIN(size, CHUNK)))) {
            log(drive, at, size, content);
        } else if (log == bw_transfers_add_write) {
            bw_transfers_add_unknown_write(drive, at, size);
        }
    }
}

static void coroutine_fn before_change(BwDrive *drive, uint64_t start, uint64_t size)
{
    bw_images_before_change(drive, start, size);
    /* The log itself must then lead back from the final image. */
    if (drive->changes_image && bw_disk_rows_forgot(drive->number)) {
        log_as_found(drive, start, start + size, bw_transfers_add_read);
    }
}

int coroutine_fn bw_disk_read(BlockBackend *backend, int64_t offset, int64_t bytes,
                              QEMUIOVector *buffers, size_t skipped, BdrvRequestFlags flags)
{
    Turn turn = {.drive = bw_drive_of(backend), .start = offset, .size = bytes};
    int result;

    if (!turn.drive || !bytes || !buffers) {
        return bdrv_co_preadv_part(bw_root_of(backend), offset, bytes, buffers, skipped, flags);
    }
    take_turn(&turn);
    result = bdrv_co_preadv_part(bw_root_of(backend), offset, bytes, buffers, skipped, flags);
    if (result >= 0) {
        log_buffers(&turn, buffers, skipped, bw_transfers_add_read);
    }
    end_turn(&turn);
    return result;
}

int coroutine_fn bw_disk_write(BlockBackend *backend, int64_t offset, int64_t bytes,
                               QEMUIOVector *buffers, size_t skipped, BdrvRequestFlags flags)
{
    Turn turn = {.drive = bw_drive_of(backend), .start = offset, .size = bytes, .writes = true};
    int result;

    if (!turn.drive || !bytes) {
        return bdrv_co_pwritev_part(bw_root_of(backend), offset, bytes, buffers, skipped, flags);
    }
    take_turn(&turn);
    before_change(turn.drive, offset, bytes);
    result = bdrv_co_pwritev_part(bw_root_of(backend), offset, bytes, buffers, skipped, flags);
    if (result < 0) {
        /* It may have been made in part. */
        log_as_found(turn.drive, offset, offset + bytes, bw_transfers_add_write);
    } else if (flags & BDRV_REQ_ZERO_WRITE) {
        bw_transfers_add_write(turn.drive, offset, bytes, NULL);
    } else {
        log_buffers(&turn, buffers, skipped, bw_transfers_add_write);
    }
    end_turn(&turn);
    return result;
}

static void log_changes(BwDrive *drive, uint64_t start, uint64_t size, const uint8_t *before,
                        const uint8_t *after)
{
    for (uint64_t at = 0; at < size; at += CHUNK) {
        uint64_t first = at, end = MIN(at + CHUNK, size);

        while (first + BW_SECTOR <= end && !memcmp(before + first, after + first, BW_SECTOR)) {
            first += BW_SECTOR;
        }
        while (first + BW_SECTOR <= end &&
               !memcmp(before + end - BW_SECTOR, after + end - BW_SECTOR, BW_SECTOR)) {
            end -= BW_SECTOR;
        }
        if (first < end) {
            bw_transfers_add_write(drive, start + first, end - first, after + first);
        }
    }
}

/* What a discard leaves depends on the image's format and on the host, so this looks. */
static int coroutine_fn discard_data(BwDrive *drive, uint64_t start, uint64_t size)
{
    g_autofree uint8_t *before = bw_drive_read(drive, start, size);
    g_autofree uint8_t *after = NULL;
    int result;

    before_change(drive, start, size);
    result = bdrv_co_pdiscard(bw_root_of(drive->backend), start, size);
    if (before && (after = bw_drive_read(drive, start, size))) {
        log_changes(drive, start, size, before, after);
    } else {
        log_as_found(drive, start, start + size, bw_transfers_add_write);
    }
    return result;
}

int coroutine_fn bw_disk_discard(BlockBackend *backend, int64_t offset, int64_t bytes)
{
    Turn turn = {.drive = bw_drive_of(backend), .start = offset, .size = bytes, .writes = true};
    uint64_t end = offset + bytes;
    int result = 0;

    if (!turn.drive || !bytes || !(blk_bs(backend)->open_flags & BDRV_O_UNMAP)) {
        return bdrv_co_pdiscard(bw_root_of(backend), offset, bytes);
    }
    take_turn(&turn);
    for (uint64_t at = offset, next, run; at < end && result >= 0; at = next) {
        bool is_hole = bw_drive_has_hole(turn.drive, at, end, &run);

        next = at + run == end ? end : QEMU_ALIGN_DOWN(at + run, SLICE);
        if (is_hole && next > at) {
            result = bdrv_co_pdiscard(bw_root_of(backend), at, next - at);
        } else {
            next = MIN(QEMU_ALIGN_UP(at + 1, SLICE), end);
            result = discard_data(turn.drive, at, next - at);
        }
    }
    end_turn(&turn);
    return result;
}

int coroutine_fn bw_disk_flush(BlockBackend *backend)
{
    BwDrive *drive = bw_drive_of(backend);
    int result = bdrv_co_flush(blk_bs(backend));

    if (drive && result >= 0) {
        bw_transfers_add_flush(drive);
    }
    return result;
}
