#include "engine/qemu.h"

#include <xxhash.h>

#include "block/block_int.h"
#include "block/snapshot.h"
#include "io/channel-buffer.h"
#include "migration/global_state.h"
#include "migration/qemu-file.h"
#include "migration/savevm.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/tcg/cpus.h"
#include "engine/record/devices/bus.h"
#include "engine/record/devices/graphics.h"
#include "engine/record/file/log.h"
#include "engine/record/hunt/rewind.h"
#include "engine/record/hunt/steady.h"

#define DISK_SNAPSHOT "start"
/* QEMU writes its magic number and a version before the devices, and does not read them back. */
#define DEVICES_HEADER_SIZE 8

static struct {
    /* By page number. NULL stands for zeros. */
    uint8_t **pages;
    GBytes *cpus, *tlbs, *devices;
    BwSteady steady;
} start;

static uint64_t disk_writes_at_rewind;

static uint64_t page_count(void)
{
    return bw_ram_size() >> BW_PAGE_BITS;
}

static const uint8_t *page_at_start(uint64_t page)
{
    static const uint8_t zeros[BW_PAGE_SIZE];

    return start.pages[page] ?: zeros;
}

static uint64_t disk_writes(void)
{
    uint64_t sum = 0;

    for (BlockDriverState *node = NULL; (node = bdrv_next_all_states(node));) {
        sum += node->write_gen;
    }
    return sum;
}

bool bw_rewind_is_possible(Error **error)
{
    return !qemu_savevm_state_blocked(error) && bdrv_all_can_snapshot(false, NULL, error);
}

static GBytes *saved_devices(void)
{
    QIOChannelBuffer *buffer = qio_channel_buffer_new(64 * KiB);
    QEMUFile *file = qemu_file_new_output(QIO_CHANNEL(buffer));
    GBytes *saved;

    global_state_store();
    bw_graphics_hand_over();
    if (qemu_save_device_state(file) || qemu_fflush(file)) {
        error_report("the state of a device cannot be saved");
        _exit(EXIT_FAILURE);
    }
    saved = g_bytes_new(buffer->data + DEVICES_HEADER_SIZE, buffer->usage - DEVICES_HEADER_SIZE);
    qemu_fclose(file);
    object_unref(buffer);
    return saved;
}

static void load_devices(void)
{
    size_t size = g_bytes_get_size(start.devices);
    QIOChannelBuffer *buffer = qio_channel_buffer_new(size);
    QEMUFile *file = qemu_file_new_input(QIO_CHANNEL(buffer));

    memcpy(buffer->data, g_bytes_get_data(start.devices, NULL), buffer->usage = size);
    if (qemu_load_device_state(file)) {
        _exit(EXIT_FAILURE);
    }
    qemu_fclose(file);
    object_unref(buffer);
}

void bw_rewind_set_start(void)
{
    const GArray *written = bw_ram_written();
    QEMUSnapshotInfo snapshot = {.name = DISK_SNAPSHOT};

    BQL_LOCK_GUARD();
    start.pages = g_new0(uint8_t *, page_count());
    for (unsigned i = 0; i < written->len; i++) {
        uint64_t page = g_array_index(written, uint32_t, i);
        const uint8_t *bytes = bw_ram_host(page * BW_PAGE_SIZE);

        if (!buffer_is_zero(bytes, BW_PAGE_SIZE)) {
            start.pages[page] = g_memdup2(bytes, BW_PAGE_SIZE);
        }
    }
    bw_ram_forget_writes();
    start.cpus = bw_cpus_save_states();
    start.tlbs = bw_cpus_save_tlbs();
    start.devices = saved_devices();
    start.steady = bw_steady;
    start.steady.time = 0;
    bdrv_all_create_snapshot(&snapshot, NULL, 0, false, NULL, &error_fatal);
    disk_writes_at_rewind = disk_writes();
}

/* Code that shares a page with data keeps its translations. */
static void restore_page_with_code(uint64_t offset, const uint8_t *before)
{
    uint8_t *now = bw_ram_host(offset);

    for (unsigned at = 0; at < BW_PAGE_SIZE; at += 8) {
        if (memcmp(now + at, before + at, 8)) {
            memcpy(now + at, before + at, 8);
            bw_ram_changed(offset + at, 8);
        }
    }
}

static void restore_ram(void)
{
    const GArray *written = bw_ram_written();

    for (unsigned i = 0; i < written->len; i++) {
        uint64_t page = g_array_index(written, uint32_t, i), offset = page * BW_PAGE_SIZE;

        if (bw_ram_has_code(offset)) {
            restore_page_with_code(offset, page_at_start(page));
        } else {
            memcpy(bw_ram_host(offset), page_at_start(page), BW_PAGE_SIZE);
        }
    }
    bw_ram_forget_writes();
}

void bw_rewind(void)
{
    bool are_well_formed;

    BQL_LOCK_GUARD();
    if (disk_writes() != disk_writes_at_rewind) {
        bdrv_all_goto_snapshot(DISK_SNAPSHOT, false, NULL, &error_fatal);
        disk_writes_at_rewind = disk_writes();
    }
    bw_steady = start.steady;
    bw_bus_begin_outside();
    /* A saved state leaves out what is as after a reset. One transaction builds one memory map. */
    memory_region_transaction_begin();
    qemu_system_reset(SHUTDOWN_CAUSE_SNAPSHOT_LOAD);
    memory_region_transaction_commit();
    /* Virtio reads its rings as it loads. */
    restore_ram();
    load_devices();
    bw_bus_end_outside();
    are_well_formed = bw_cpus_load(start.cpus, start.tlbs);
    g_assert(are_well_formed);
    bw_set_now(0);
    bw_steady = start.steady;
    bw_do_queued_work();
}

void bw_rewind_mark_all_pages(void)
{
    for (uint64_t page = 0; page < page_count(); page++) {
        if (start.pages[page]) {
            bw_on_first_write(page * BW_PAGE_SIZE);
        }
    }
}

static uint64_t hash_if_changed(uint64_t page)
{
    const uint8_t *bytes = bw_ram_host(page * BW_PAGE_SIZE);

    return memcmp(bytes, page_at_start(page), BW_PAGE_SIZE)
               ? XXH3_64bits_withSeed(bytes, BW_PAGE_SIZE, page)
               : 0;
}

static uint64_t hash_of_ram(void)
{
    const GArray *written = bw_ram_written();
    uint64_t sum = 0;
    RAMBlock *block;

    if (!bw_log_has_begun()) {
        for (unsigned i = 0; i < written->len; i++) {
            sum += hash_if_changed(g_array_index(written, uint32_t, i));
        }
        return sum;
    }
    /* Each checkpoint has emptied the list of written pages. */
    RAMBLOCK_FOREACH (block) {
        for (uint64_t at = 0; !(block->flags & RAM_RESIZEABLE) && at < block->used_length;
             at += BW_PAGE_SIZE) {
            sum += hash_if_changed((block->offset + at) >> BW_PAGE_BITS);
        }
    }
    return sum;
}

uint64_t bw_rewind_digest(void)
{
    g_autoptr(GBytes) cpus = bw_cpus_save_states();

    return XXH3_64bits_withSeed(g_bytes_get_data(cpus, NULL), g_bytes_get_size(cpus),
                                hash_of_ram() + bw_steady.ns);
}
