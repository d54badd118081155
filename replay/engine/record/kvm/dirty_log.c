#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/record/kvm/dirty_log.h"

static struct {
    QemuSemaphore started, finished;
    bool is_busy;
    uint32_t cpus;
    /* NULL unless a scan has been started and not awaited. */
    GArray *pages;
} scan;

void bw_dirty_log_read(const BwKvmVcpu *kvm, unsigned slot, BwPageVisitor *visit, void *opaque)
{
    static unsigned long *bitmap;
    const BwMapRange *range = &g_array_index(kvm->slots, BwMapRange, slot);
    uint64_t pages = range->size >> BW_PAGE_BITS, first = pages, end = 0;

    if (range->kind != BW_RAM) {
        return;
    }
    bitmap = bitmap ?: bitmap_new(bw_ram_size() >> BW_PAGE_BITS);
    BW_IOCTL(kvm->vm, KVM_GET_DIRTY_LOG,
             (&(struct kvm_dirty_log){.slot = slot, .dirty_bitmap = bitmap}));
    for (uint64_t i = 0; (i = find_next_bit(bitmap, pages, i)) < pages; i++) {
        if (visit((range->offset >> BW_PAGE_BITS) + i, opaque)) {
            clear_bit(i, bitmap);
        } else {
            first = MIN(first, QEMU_ALIGN_DOWN(i, BITS_PER_LONG));
            end = MIN(pages, QEMU_ALIGN_UP(i + 1, BITS_PER_LONG));
        }
    }
    if (first < end) {
        BW_IOCTL(kvm->vm, KVM_CLEAR_DIRTY_LOG,
                 (&(struct kvm_clear_dirty_log){.slot = slot,
                                                .first_page = first,
                                                .num_pages = end - first,
                                                .dirty_bitmap = bitmap + BIT_WORD(first)}));
    }
}

static bool add_page(uint64_t page, void *pages)
{
    g_array_append_vals(pages, &(uint32_t){page}, 1);
    return false;
}

static void *scan_on_demand(void *opaque G_GNUC_UNUSED)
{
    for (;;) {
        qemu_sem_wait(&scan.started);
        for (uint32_t cpus = scan.cpus; cpus; cpus &= cpus - 1) {
            const BwKvmVcpu *kvm = bw_vcpus[ctz32(cpus)].kvm;

            for (unsigned slot = 0; slot < kvm->slots->len; slot++) {
                bw_dirty_log_read(kvm, slot, add_page, scan.pages);
            }
        }
        qatomic_set_mb(&scan.is_busy, false);
        qemu_sem_post(&scan.finished);
        qemu_notify_event();
    }
    return NULL;
}

void bw_dirty_log_start_scan(uint32_t cpus)
{
    static bool has_thread;
    QemuThread thread;

    if (!has_thread) {
        qemu_sem_init(&scan.started, 0);
        qemu_sem_init(&scan.finished, 0);
        qemu_thread_create(&thread, "scanner", scan_on_demand, NULL, QEMU_THREAD_DETACHED);
        has_thread = true;
    }
    scan.cpus = cpus;
    scan.pages = g_array_new(false, false, sizeof(uint32_t));
    scan.is_busy = true;
    qemu_sem_post(&scan.started);
}

bool bw_dirty_log_is_scanning(void)
{
    return qatomic_read(&scan.is_busy);
}

GArray *bw_dirty_log_await_scan(void)
{
    if (scan.pages) {
        qemu_sem_wait(&scan.finished);
    }
    return g_steal_pointer(&scan.pages);
}
