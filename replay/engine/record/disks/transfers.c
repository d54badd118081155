#include "engine/qemu.h"

#include "engine/record/devices/bus.h"
#include "engine/record/devices/sectors_in_ram.h"
#include "engine/record/disks/transfers.h"
#include "engine/record/file/disk_rows.h"
#include "engine/record/file/log.h"

/* How long a USB disk gets to bring a read into RAM. */
#define LONGEST_DELIVERY_NS (200 * SCALE_MS)

typedef struct Read {
    BwDrive *drive;
    uint64_t start, size;
    uint8_t *content;
    int64_t due_ns;
} Read;

static GQueue waiting_reads;

/* Sets each sector's source. A sector that the table misses is often beside one that it has. */
static void locate(const uint8_t *content, size_t count, bool may_use_ram, uint64_t *sources)
{
    for (size_t i = 0; i < count; i++) {
        const uint8_t *sector = content + i * BW_SECTOR;

        if (i && sources[i - 1] < BW_FROM_ZEROS &&
            bw_sectors_is_at(sector, sources[i - 1] + BW_SECTOR)) {
            sources[i] = sources[i - 1] + BW_SECTOR;
        } else if (buffer_is_zero(sector, BW_SECTOR)) {
            sources[i] = BW_FROM_ZEROS;
        } else {
            sources[i] = may_use_ram ? bw_sectors_find(sector) : BW_FROM_EVENT;
        }
    }
    for (size_t i = count; i-- > 1;) {
        if (sources[i - 1] == BW_FROM_EVENT && sources[i] < BW_FROM_ZEROS &&
            bw_sectors_is_at(content + (i - 1) * BW_SECTOR, sources[i] - BW_SECTOR)) {
            sources[i - 1] = sources[i] - BW_SECTOR;
        }
    }
}
G_STATIC_ASSERT(BW_NOT_IN_RAM == BW_FROM_EVENT);

static void log_transfer(BwEventKind kind, BwDrive *drive, uint64_t start, uint64_t size,
                         const uint8_t *content, bool may_use_ram)
{
    static uint64_t sources[BW_DISK_CHUNK / BW_SECTOR + 1];
    g_autoptr(GByteArray) data = g_byte_array_new();

    if (content && !buffer_is_zero(content, size)) {
        BwPieces pieces = bw_pieces_begin(data, content, size);

        locate(content, size / BW_SECTOR, may_use_ram, sources);
        sources[size / BW_SECTOR] = BW_FROM_EVENT;
        for (uint64_t at = 0; at < size; at += BW_SECTOR) {
            bw_pieces_add(&pieces, sources[at / BW_SECTOR], content + at,
                          MIN(size - at, (uint64_t)BW_SECTOR));
        }
    }
    bw_bus_log(kind, start, BW_TRANSFER_VALUE(drive->number, size), data->data, data->len);
}

static void log_waiting_reads(bool (*is_due)(const Read *read, const void *opaque),
                              const void *opaque)
{
    for (GList *link = waiting_reads.head, *next; link; link = next) {
        Read *read = link->data;

        next = link->next;
        if (!is_due || is_due(read, opaque)) {
            log_transfer(BW_DISK_READ, read->drive, read->start, read->size, read->content, true);
            g_queue_delete_link(&waiting_reads, link);
            g_free(read->content);
            g_free(read);
        }
    }
}

static bool comes_at_once(const Read *read, const void *opaque G_GNUC_UNUSED)
{
    return !read->drive->is_slow_to_deliver;
}

/* Its last sector comes last. The one before it stands in if the table misses that. */
static bool has_arrived(const Read *read, const void *opaque G_GNUC_UNUSED)
{
    uint64_t end = QEMU_ALIGN_DOWN(read->size, BW_SECTOR), before;

    if (comes_at_once(read, NULL) || !read->content || get_clock() >= read->due_ns) {
        return true;
    }
    while (end && buffer_is_zero(read->content + end - BW_SECTOR, BW_SECTOR)) {
        end -= BW_SECTOR;
    }
    if (!end || bw_sectors_find(read->content + end - BW_SECTOR) != BW_NOT_IN_RAM) {
        return true;
    }
    before = end > BW_SECTOR ? bw_sectors_find(read->content + end - 2 * BW_SECTOR) : BW_NOT_IN_RAM;
    return before != BW_NOT_IN_RAM &&
           bw_sectors_is_at(read->content + end - BW_SECTOR, before + BW_SECTOR);
}

static bool overlaps(const Read *read, const void *opaque)
{
    const Read *write = opaque;

    return read->drive == write->drive &&
           ranges_overlap(read->start, read->size, write->start, write->size);
}

static void on_devices_done(bool in_own_step)
{
    log_waiting_reads(in_own_step ? has_arrived : comes_at_once, NULL);
}

void bw_transfers_start(void)
{
    bw_sectors_start();
    bw_bus_call_when_devices_are_done(on_devices_done);
}

void bw_transfers_add_read(BwDrive *drive, uint64_t start, uint64_t size, const uint8_t *content)
{
    Read read = {drive, start, size, NULL, get_clock() + LONGEST_DELIVERY_NS};

    if (bw_log_has_begun()) {
        read.content = g_memdup2(content, size);
        g_queue_push_tail(&waiting_reads, g_memdup2(&read, sizeof(read)));
    }
}

void bw_transfers_add_write(BwDrive *drive, uint64_t start, uint64_t size, const uint8_t *content)
{
    if (!bw_log_has_begun()) {
        return bw_disk_rows_add((BwDiskRow){drive->number, BW_DISK_ROW_EARLIER, start, size},
                                content, content ? size : 0);
    }
    log_waiting_reads(overlaps, &(Read){.drive = drive, .start = start, .size = size});
    log_transfer(BW_DISK_WRITE, drive, start, size, content,
                 !bw_disk_rows_will_keep_write(drive->number));
}

void bw_transfers_add_unknown_write(BwDrive *drive, uint64_t start, uint64_t size)
{
    if (!bw_log_has_begun()) {
        return bw_disk_rows_add((BwDiskRow){drive->number, BW_DISK_ROW_FORGOTTEN, start, size},
                                NULL, 0);
    }
    log_waiting_reads(overlaps, &(Read){.drive = drive, .start = start, .size = size});
    bw_disk_rows_will_keep_write(drive->number);
    bw_bus_log(BW_DISK_WRITE, start, BW_TRANSFER_VALUE(drive->number, size) | BW_TRANSFER_UNKNOWN,
               NULL, 0);
}

void bw_transfers_add_flush(BwDrive *drive)
{
    bw_bus_log(BW_DISK_FLUSH, 0, BW_TRANSFER_VALUE(drive->number, 0), NULL, 0);
}

void bw_transfers_finish(void)
{
    log_waiting_reads(NULL, NULL);
}
