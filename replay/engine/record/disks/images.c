#include "engine/qemu.h"

#include "block/aio-wait.h"
#include "block/thread-pool.h"

#include "engine/format/packing.h"
#include "engine/record/disks/images.h"
#include "engine/record/file/disk_rows.h"

#define CHUNK ((uint64_t)BW_DISK_CHUNK)
/* qcow2 reports a long hole in parts. So many are joined. */
#define MOST_PARTS 64

/* Each of these is an amount of data to read. A hole counts as HOLE_COST, whatever its size. */
#define HOLE_COST (64 * KiB)
#define BEFORE_START (64 * MiB)
#define BATCH (8 * MiB)
#define AT_FULL_SPEED GiB
#define AFTER_END (2 * GiB)
#define FINAL_IMAGE GiB
/* Later batches come at 160 MiB/s, which leaves the host's disk to the guest. */
#define PAUSE_MS 50

typedef struct Hashing {
    const uint8_t *data;
    uint64_t size;
    BwHash hashes[BATCH / CHUNK];
} Hashing;

static QEMUTimer *timer;
static bool batch_is_running;
static uint64_t read_in_background;

/* A chunk of zeros gets a hash of zeros. */
static int hash_chunks(void *opaque)
{
    Hashing *work = opaque;

    for (uint64_t at = 0; at < work->size; at += CHUNK) {
        uint64_t size = MIN(CHUNK, work->size - at);

        work->hashes[at / CHUNK] =
            buffer_is_zero(work->data + at, size) ? (BwHash){0} : bw_hash(work->data + at, size);
    }
    return 0;
}

static bool coroutine_fn read_and_hash(BwDrive *drive, uint64_t start, Hashing *work)
{
    g_autofree uint8_t *data = bw_drive_read(drive, start, work->size);

    work->data = data;
    return data && !thread_pool_submit_co(hash_chunks, work);
}

static uint64_t chunk_end(const BwDrive *drive, uint64_t offset)
{
    return MIN(QEMU_ALIGN_UP(offset, CHUNK), drive->size);
}

/* Moves `*start` to the next range before `end` that a bitmap lacks. Returns its size, or 0. */
static uint64_t next_gap(const HBitmap *bitmap, uint64_t *start, uint64_t end)
{
    int64_t gap = *start < end ? hbitmap_next_zero(bitmap, *start, end - *start) : -1, after;

    if (gap < 0) {
        return 0;
    }
    after = hbitmap_next_dirty(bitmap, gap, end - gap);
    *start = gap;
    return (after < 0 ? end : (uint64_t)after) - gap;
}

/* The size of the whole chunks from `start` on that the image calls a hole. */
static uint64_t coroutine_fn hole_at(BwDrive *drive, uint64_t start, uint64_t end, uint64_t *run)
{
    uint64_t more;

    if (!bw_drive_has_hole(drive, start, end, run)) {
        return 0;
    }
    for (unsigned parts = 1; parts < MOST_PARTS && start + *run < end &&
                             bw_drive_has_hole(drive, start + *run, end, &more);
         parts++) {
        *run += more;
    }
    return start + *run == drive->size ? *run : QEMU_ALIGN_DOWN(*run, CHUNK);
}

/*
 * Hashes the first chunks of a range, and returns what that cost. A write waits until its chunk is
 * hashed, so what was read of a chunk that is still not hashed is the starting image's.
 */
static uint64_t coroutine_fn hash_some(BwDrive *drive, uint64_t start, uint64_t end)
{
    uint64_t run, hole = hole_at(drive, start, end, &run), size;
    Hashing work = {.size = hole ?: MIN(chunk_end(drive, start + run) - start, (uint64_t)BATCH)};
    bool is_known = hole || read_and_hash(drive, start, &work);

    for (uint64_t at = start; (size = next_gap(drive->hashed, &at, start + work.size));) {
        const BwHash *hashes = hole ? NULL : &work.hashes[(at - start) / CHUNK];
        uint64_t count = hole ? 0 : DIV_ROUND_UP(size, CHUNK);

        hbitmap_set(drive->hashed, at, size);
        if (!is_known) {
            continue;
        }
        bw_disk_rows_add((BwDiskRow){drive->number, BW_DISK_ROW_HASHES, at, size}, hashes,
                         count * sizeof(BwHash));
        if (hole) {
            hbitmap_set(drive->blank, at, size);
        }
        for (uint64_t i = 0; i < count; i++) {
            if (buffer_is_zero(&hashes[i], sizeof(BwHash))) {
                hbitmap_set(drive->blank, at + i * CHUNK, 1);
            }
        }
    }
    return hole ? HOLE_COST : work.size;
}

/* A read of ours would fill the overlay of a drive with copy-on-read. */
static bool wants_hashing(BwDrive *drive)
{
    return drive->backend && drive->has_image && bw_drive_of(drive->backend) == drive &&
           !blk_bs(drive->backend)->copy_on_read &&
           hbitmap_next_zero(drive->hashed, 0, drive->size) >= 0;
}

/* Returns what it has spent. */
static uint64_t coroutine_fn hash_within(BwDrive *drive, uint64_t budget)
{
    BlockBackend *backend = drive->backend;
    uint64_t start = 0, spent = 0, size;

    if (!wants_hashing(drive)) {
        return 0;
    }
    blk_inc_in_flight(backend);
    while (spent < budget && !blk_in_drain(backend) &&
           (size = next_gap(drive->hashed, &start, drive->size))) {
        GRAPH_RDLOCK_GUARD();
        spent += hash_some(drive, start, start + size);
    }
    blk_dec_in_flight(backend);
    return spent;
}

/* As in hash_some, a block that is not saved yet has not been written. */
static void save(BwDrive *drive, uint64_t start, uint64_t end, const uint8_t *content)
{
    for (uint64_t at = start, size; (size = next_gap(drive->saved, &at, end));) {
        hbitmap_set(drive->saved, at, size);
        bw_disk_rows_add((BwDiskRow){drive->number, BW_DISK_ROW_ORIGINAL, at, size},
                         content ? content + (at - start) : NULL, content ? size : 0);
    }
}

static void coroutine_fn save_originals(BwDrive *drive, uint64_t start, uint64_t end)
{
    for (uint64_t at = start, size; (size = next_gap(drive->saved, &at, end)); at += size) {
        if (hbitmap_get(drive->blank, at)) {
            /* All of a blank chunk at once, so that further writes to it need not wait. */
            int64_t filled = hbitmap_next_zero(drive->blank, at, size);

            size = filled < 0 ? size : filled - at;
            save(drive, QEMU_ALIGN_DOWN(at, CHUNK), chunk_end(drive, at + size), NULL);
        } else {
            g_autofree uint8_t *content = NULL;

            size = MIN(size, CHUNK - at % CHUNK);
            if ((content = bw_drive_read(drive, at, size))) {
                save(drive, at, at + size, content);
            }
            /* After an error too, since the block will not be the starting image's again. */
            hbitmap_set(drive->saved, at, size);
            if (at + size < end) {
                bw_disk_rows_await();
            }
        }
    }
}

void coroutine_fn bw_images_before_change(BwDrive *drive, uint64_t start, uint64_t size)
{
    uint64_t end = start + size, block = BIT_ULL(hbitmap_granularity(drive->saved)), gap;

    for (uint64_t at = QEMU_ALIGN_DOWN(start, CHUNK);
         drive->has_image && (gap = next_gap(drive->hashed, &at, chunk_end(drive, end)));) {
        hash_some(drive, at, at + gap);
    }
    hbitmap_set(drive->touched, start, size);
    if (drive->changes_image && !bw_disk_rows_forgot(drive->number)) {
        save_originals(drive, QEMU_ALIGN_DOWN(start, block),
                       MIN(QEMU_ALIGN_UP(end, block), drive->size));
    }
    bw_disk_rows_await();
}

static void coroutine_fn hash_batch(void *opaque G_GNUC_UNUSED)
{
    for (unsigned i = 0; i < bw_drives->len; i++) {
        if (wants_hashing(bw_drives->pdata[i])) {
            uint64_t spent = hash_within(bw_drives->pdata[i], BATCH);

            read_in_background += spent;
            timer_mod(timer, qemu_clock_get_ms(QEMU_CLOCK_REALTIME) +
                                 (spent && read_in_background < AT_FULL_SPEED ? 1 : PAUSE_MS));
            break;
        }
    }
    batch_is_running = false;
}

static void on_timer(void *opaque G_GNUC_UNUSED)
{
    if (!batch_is_running) {
        batch_is_running = true;
        qemu_coroutine_enter(qemu_coroutine_create(hash_batch, NULL));
    }
}

static void on_new_drive(BwDrive *drive G_GNUC_UNUSED)
{
    timer_mod(timer, 0);
}

static void coroutine_fn begin(BwDrive *drive)
{
    hash_within(drive, BEFORE_START);
    /* The guest reads flash memory with no request. */
    if (object_dynamic_cast(OBJECT(blk_get_attached_dev(drive->backend)), "cfi.pflash01") &&
        blk_is_writable(drive->backend)) {
        GRAPH_RDLOCK_GUARD();
        save_originals(drive, 0, drive->size);
    }
}

static bool coroutine_fn rest_is_within(BwDrive *drive, uint64_t budget)
{
    uint64_t cost = 0, size, run;

    GRAPH_RDLOCK_GUARD();
    for (uint64_t at = 0; cost <= budget && (size = next_gap(drive->hashed, &at, drive->size));) {
        uint64_t hole = hole_at(drive, at, at + size, &run);

        size = hole ?: chunk_end(drive, at + run) - at;
        cost += hole ? HOLE_COST : size;
        at += size;
    }
    return cost <= budget;
}

/* A chunk that is not read gets a hash of all ones. */
static void coroutine_fn hash_final_image(BwDrive *drive, uint64_t budget)
{
    g_autoptr(GByteArray) list = g_byte_array_new();
    uint64_t spent = 0, run;
    int64_t at = 0;

    GRAPH_RDLOCK_GUARD();
    for (; (uint64_t)at < drive->size &&
           (at = hbitmap_next_dirty(drive->touched, at, drive->size - at)) >= 0;
         at += CHUNK) {
        Hashing work = {.size = chunk_end(drive, at + 1) - at};

        if (!hole_at(drive, at, at + work.size, &run) &&
            ((spent += work.size) > budget || !read_and_hash(drive, at, &work))) {
            memset(work.hashes, 0xff, sizeof(BwHash));
        }
        g_byte_array_append(list, (const uint8_t *)&at, sizeof(at));
        g_byte_array_append(list, work.hashes[0].bytes, sizeof(BwHash));
    }
    bw_disk_rows_add((BwDiskRow){drive->number, BW_DISK_ROW_FINAL, 0, drive->size}, list->data,
                     list->len);
}

static void coroutine_fn finish(BwDrive *drive)
{
    if (wants_hashing(drive) && rest_is_within(drive, AFTER_END)) {
        hash_within(drive, UINT64_MAX);
    }
    /* Without the originals, these hashes are all that a base can be checked with. */
    if (drive->backend && drive->changes_image) {
        hash_final_image(drive, bw_disk_rows_forgot(drive->number) ? UINT64_MAX : FINAL_IMAGE);
    }
}

typedef struct Round {
    void coroutine_fn (*visit)(BwDrive *drive);
    bool is_done;
} Round;

static void coroutine_fn visit_all(void *opaque)
{
    Round *round = opaque;

    for (unsigned i = 0; i < bw_drives->len; i++) {
        BwDrive *drive = bw_drives->pdata[i];

        if (drive->backend && bw_drive_of(drive->backend) == drive) {
            round->visit(drive);
        }
    }
    round->is_done = true;
    aio_wait_kick();
}

static void run_on_each_drive(void coroutine_fn (*visit)(BwDrive *drive))
{
    Round round = {.visit = visit};

    qemu_coroutine_enter(qemu_coroutine_create(visit_all, &round));
    AIO_WAIT_WHILE_UNLOCKED(NULL, !round.is_done);
}

void bw_images_start(void)
{
    timer = timer_new_ms(QEMU_CLOCK_REALTIME, on_timer, NULL);
    bw_drives_start(on_new_drive);
    run_on_each_drive(begin);
}

void bw_images_finish(void)
{
    run_on_each_drive(finish);
    timer_del(timer);
}
