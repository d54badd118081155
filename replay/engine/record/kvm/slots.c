#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/record/file/page_copies.h"
#include "engine/record/kvm/slots.h"
#include "engine/record/kvm/vm.h"

/* A free one has no size. */
#define SLOT(i) (&g_array_index(bw_vcpu->kvm->slots, BwMapRange, i))

/* The written pages of slots that are gone, as uint64_t. */
static GArray *orphans;

static void harvest_slot(unsigned slot, BwPageVisitor *visit, void *opaque)
{
    uint64_t pages = SLOT(slot)->size >> BW_PAGE_BITS, first = pages, end = 0;
    g_autofree unsigned long *bitmap = NULL;

    if (!SLOT(slot)->writable) {
        return;
    }
    bitmap = g_new(unsigned long, BITS_TO_LONGS(pages));
    BW_IOCTL(bw_vcpu->kvm->vm, KVM_GET_DIRTY_LOG,
             (&(struct kvm_dirty_log){.slot = slot, .dirty_bitmap = bitmap}));
    for (uint64_t i = 0; (i = find_next_bit(bitmap, pages, i)) < pages; i++) {
        uint64_t offset = SLOT(slot)->offset + i * BW_PAGE_SIZE;

        bw_on_first_write(offset);
        if (visit && visit(offset >> BW_PAGE_BITS, opaque)) {
            clear_bit(i, bitmap);
        } else {
            first = MIN(first, QEMU_ALIGN_DOWN(i, BITS_PER_LONG));
            end = MIN(pages, QEMU_ALIGN_UP(i + 1, BITS_PER_LONG));
        }
    }
    if (first < end) {
        BW_IOCTL(bw_vcpu->kvm->vm, KVM_CLEAR_DIRTY_LOG,
                 (&(struct kvm_clear_dirty_log){.slot = slot,
                                                .first_page = first,
                                                .num_pages = end - first,
                                                .dirty_bitmap = bitmap + BIT_WORD(first)}));
    }
}

void bw_slots_harvest(BwPageVisitor *visit, void *opaque)
{
    for (unsigned i = 0; visit && orphans && i < orphans->len; i++) {
        visit(g_array_index(orphans, uint64_t, i), opaque);
    }
    g_clear_pointer(&orphans, g_array_unref);
    for (unsigned slot = 0; slot < bw_vcpu->kvm->slots->len; slot++) {
        harvest_slot(slot, visit, opaque);
    }
}

static bool keep_orphan(uint64_t page, void *opaque G_GNUC_UNUSED)
{
    orphans = g_array_append_val(orphans ?: g_array_new(false, false, sizeof(page)), page);
    return true;
}

static void set_slot(unsigned slot, BwMapRange range)
{
    struct kvm_userspace_memory_region region = {
        .slot = slot,
        .flags = range.writable ? KVM_MEM_LOG_DIRTY_PAGES : KVM_MEM_READONLY,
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
    g_bytes_unref(bw_vcpu->kvm->slots_map);
    bw_vcpu->kvm->slots_map = g_bytes_ref(bw_map_latest());
    bw_map_commit();
    ranges = bw_map_ranges(&count);
    for (unsigned slot = 0; slot < slots->len; slot++) {
        if (SLOT(slot)->size && index_of(SLOT(slot), ranges, count) == count) {
            harvest_slot(slot, keep_orphan, NULL);
            set_slot(slot, none);
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (index_of(&ranges[i], SLOT(0), slots->len) == slots->len) {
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
    bw_vcpu->kvm->control->saving = (uintptr_t)bw_page_copies_for_module();
}
