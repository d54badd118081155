#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/record/file/page_copies.h"
#include "engine/record/kvm/dirty_log.h"
#include "engine/record/kvm/slots.h"
#include "engine/record/kvm/vm.h"

/* A free one has no size. */
#define SLOT(i) (&g_array_index(bw_vcpu->kvm->slots, BwMapRange, i))

/* Pages that have left KVM's log with no visitor there, as uint32_t: by a scan, or with their slot.
 */
static GArray *unvisited;
/* A bit for each CPU: it has run since its log was read, and its log may hold something. */
static uint32_t unread_logs, filled_logs;
static bool has_scanned;

typedef struct Harvest {
    BwPageVisitor *visit;
    void *opaque;
    /* The pages that were not in the log, if any. None may be visited twice. */
    GHashTable *visited;
} Harvest;

static void await_scan(void)
{
    GArray *pages = bw_dirty_log_await_scan();

    if (pages && unvisited) {
        g_array_append_vals(pages, unvisited->data, unvisited->len);
        g_array_unref(unvisited);
    }
    unvisited = pages ?: unvisited;
}

static bool report(uint64_t page, void *opaque)
{
    const Harvest *harvest = opaque;

    bw_on_first_write(page * BW_PAGE_SIZE);
    return harvest->visit &&
           (!harvest->visited || g_hash_table_add(harvest->visited, GSIZE_TO_POINTER(page))) &&
           harvest->visit(page, harvest->opaque);
}

void bw_slots_harvest(BwPageVisitor *visit, void *opaque)
{
    uint32_t cpu = BIT(bw_vcpu->number);
    g_autoptr(GHashTable) visited = NULL;
    Harvest harvest = {visit, opaque, NULL};

    await_scan();
    if (unvisited) {
        harvest.visited = visited = visit ? g_hash_table_new(NULL, NULL) : NULL;
        for (unsigned i = 0; i < unvisited->len; i++) {
            report(g_array_index(unvisited, uint32_t, i), &harvest);
        }
        g_clear_pointer(&unvisited, g_array_unref);
    }
    for (unsigned slot = 0; filled_logs & cpu && slot < bw_vcpu->kvm->slots->len; slot++) {
        bw_dirty_log_read(bw_vcpu->kvm, slot, report, &harvest);
    }
    unread_logs &= ~cpu;
    if (!visit) {
        filled_logs &= ~cpu;
        has_scanned = false;
    }
}

bool bw_slots_scan_ahead(void)
{
    if (!has_scanned && unread_logs) {
        bw_dirty_log_start_scan(unread_logs);
        filled_logs &= ~unread_logs;
        unread_logs = 0;
        has_scanned = true;
        return false;
    }
    return !bw_dirty_log_is_scanning();
}

static bool keep_unvisited(uint64_t page, void *opaque G_GNUC_UNUSED)
{
    bw_on_first_write(page * BW_PAGE_SIZE);
    unvisited = g_array_append_vals(unvisited ?: g_array_new(false, false, sizeof(uint32_t)),
                                    &(uint32_t){page}, 1);
    return true;
}

static void set_slot(unsigned slot, BwMapRange range)
{
    struct kvm_userspace_memory_region region = {
        .slot = slot,
        .flags = range.kind == BW_RAM ? KVM_MEM_LOG_DIRTY_PAGES : KVM_MEM_READONLY,
        .guest_phys_addr = range.address,
        .memory_size = range.size,
        .userspace_addr = (uintptr_t)bw_ram_host(range.offset),
    };

    BW_IOCTL(bw_vcpu->kvm->vm, KVM_SET_USER_MEMORY_REGION, &region);
    g_array_set_size(bw_vcpu->kvm->slots, MAX(bw_vcpu->kvm->slots->len, slot + 1));
    *SLOT(slot) = range;
}

static size_t index_of(const BwMapRange *range, const BwMapRange *list, size_t count)
{
    size_t index = 0;

    while (index < count && memcmp(&list[index], range, sizeof(*range))) {
        index++;
    }
    return index;
}

static void sync_with_map(void)
{
    const GArray *slots = bw_vcpu->kvm->slots;
    const BwMapRange none = {0}, *ranges;
    size_t count;

    if (bw_vcpu->kvm->slots_map == bw_map_latest()) {
        return;
    }
    await_scan();
    g_bytes_unref(bw_vcpu->kvm->slots_map);
    bw_vcpu->kvm->slots_map = g_bytes_ref(bw_map_latest());
    bw_map_commit();
    ranges = bw_map_ranges(&count);
    for (unsigned slot = 0; slot < slots->len; slot++) {
        if (SLOT(slot)->size && index_of(SLOT(slot), ranges, count) == count) {
            bw_dirty_log_read(bw_vcpu->kvm, slot, keep_unvisited, NULL);
            set_slot(slot, none);
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (ranges[i].kind != BW_BUSY_FLASH &&
            index_of(&ranges[i], SLOT(0), slots->len) == slots->len) {
            set_slot(index_of(&none, SLOT(0), slots->len), ranges[i]);
        }
    }
}

/* KVM's older MMU makes pages writable before they fault, so the module could not save them. */
bool bw_slots_can_save_pages(void)
{
    g_autofree char *setting = NULL;

    return g_file_get_contents("/sys/module/kvm/parameters/tdp_mmu", &setting, NULL, NULL) &&
           *setting == 'Y';
}

void bw_slots_prepare_to_run(void)
{
    sync_with_map();
    unread_logs |= BIT(bw_vcpu->number);
    filled_logs |= BIT(bw_vcpu->number);
    bw_vcpu->kvm->control->saving = (uintptr_t)bw_page_copies_for_module();
}
