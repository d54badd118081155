#include "engine/qemu.h"

#include "engine/machine/driver.h"
#include "engine/machine/memory/card.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/vga_window.h"
#include "engine/machine/mmu/coherent_tlb.h"
#include "engine/machine/mmu/logged_tlb.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/observer.h"
#include "engine/machine/tcg/state.h"
#include "engine/machine/tcg/steps.h"
#include "engine/play/board.h"
#include "engine/play/effects.h"
#include "engine/play/file/failure.h"
#include "engine/play/pages.h"

static G_NORETURN void fail_as_malformed(const BwEvent *event)
{
    bw_fail(BW_DAMAGED, event->time, "%s is malformed", bw_event_describe(event).text);
}

static void notify_of_vga_addresses(const BwEvent *event)
{
    uint64_t paddrs[BW_MOST_VGA_ADDRESSES];
    unsigned count = bw_vga_addresses_of(event->address, paddrs);

    for (unsigned i = 0; i < count; i++) {
        BW_NOTIFY(before_write, event, paddrs[i], event->data + bw_vga_place(paddrs[i]).read_plane,
                  1, 0);
    }
}

static void write_in_page(const BwEvent *event, uint64_t offset, uint64_t size)
{
    size_t count;
    const BwMapRange *range = bw_map_ranges(&count);

    bw_pages_need(offset);
    for (; count--; range++) {
        if (offset - range->offset < range->size) {
            uint64_t paddr = range->address + offset - range->offset;

            BW_NOTIFY(before_write, event, paddr, event->data + (offset - event->address), size, 0);
        }
    }
    if (bw_card_took_dma(event)) {
        notify_of_vga_addresses(event);
    }
    bw_ram_will_change(offset);
    memcpy(bw_ram_host(offset), event->data + (offset - event->address), size);
    bw_ram_changed(offset, size);
    bw_coherent_page_changed(offset);
    bw_card_announce_dma(event);
    BW_NOTIFY(after_write, event);
}

static void write_ram(const BwEvent *event)
{
    uint64_t end = event->address + event->size;

    if (event->address > bw_ram_size() || end > bw_ram_size()) {
        fail_as_malformed(event);
    }
    for (uint64_t at = event->address; at < end; at = BW_PAGE_OF(at) + BW_PAGE_SIZE) {
        write_in_page(event, at, MIN(end, BW_PAGE_OF(at) + BW_PAGE_SIZE) - at);
    }
}

void bw_effect_set_bits(const BwEvent *event, uintptr_t ra)
{
    if (!bw_map_find(event->address) || event->size > 8 ||
        BW_IN_PAGE(event->address) + event->size > BW_PAGE_SIZE ||
        event->value & ~(uint64_t)(PG_ACCESSED_MASK | PG_DIRTY_MASK)) {
        fail_as_malformed(event);
    }
    if (bw_observer.before_write) {
        uint8_t entry[8] = {0};

        memcpy(entry, bw_map_host(event->address), event->size);
        entry[0] |= event->value;
        bw_observer.before_write(event, event->address, entry, event->size, ra);
    }
    *bw_map_host_for_write(event->address) |= event->value;
    bw_ram_changed(bw_map_offset(event->address), 1);
    BW_NOTIFY(after_write, event);
}

void bw_effect_refill(const BwEvent *event, uintptr_t ra)
{
    if (event->kind == BW_MMU) {
        if (bw_map_find(event->address) && bw_ram_has_code(bw_map_offset(event->address))) {
            bw_stop_after_step(ra);
        }
        bw_effect_set_bits(event, ra);
    } else if (bw_tlb_model != BW_TLB_LOGGED) {
        fail_as_malformed(event);
    } else if (!bw_fill_apply(event, ra)) {
        bw_fail(BW_DIVERGED, event->time, "%s names a page that the replay's tables do not map",
                bw_event_describe(event).text);
    }
}

/* The step before a checkpoint empties the TLBs of parked CPUs too. */
static void fill_tlb(const BwEvent *event)
{
    if (event->cpu == bw_vcpu->number) {
        return bw_effect_refill(event, 0);
    }
    if (!bw_vcpus[event->cpu].present || !event->own_step || event->size ||
        bw_tlb_model != BW_TLB_LOGGED) {
        fail_as_malformed(event);
    }
    BW_WITH_CPU (&bw_vcpus[event->cpu]) {
        bw_effect_refill(event, 0);
    }
}

static void switch_cpus(const BwEvent *event)
{
    if (event->value >= bw_vcpu_count || !bw_vcpus[event->value].present) {
        fail_as_malformed(event);
    }
    if (bw_on_hardware) {
        bw_state_adopt_unsure_flags(event->address);
    }
    BW_NOTIFY(switching, &bw_vcpus[event->value]);
    bw_switch_to(&bw_vcpus[event->value]);
}

/* A CPU that was not present is plugged in by this, and one that gets no state is unplugged. */
static bool reset_cpu(unsigned number, GBytes *state)
{
    bool stays = g_bytes_get_size(state), sound = true;

    if (!stays && (!number || number == bw_vcpu->number)) {
        return false;
    }
    bw_board_need_cpus(number + 1);
    bw_vcpu_count = MAX(bw_vcpu_count, number + 1);
    BW_WITH_CPU (&bw_vcpus[number]) {
        if (bw_vcpu->present) {
            bw_driver->control_write();
        }
        sound = !stays || bw_state_load(state);
        bw_tlb_reset();
        bw_vcpu->present = stays;
    }
    return sound;
}

static void change_card(const BwEvent *event)
{
    if (!bw_card() || !event->size || event->address > sizeof(BwCard) ||
        event->size > sizeof(BwCard) - event->address) {
        fail_as_malformed(event);
    }
    bw_card_change(event->address, event->data, event->size);
    bw_card_announce(&(BwScreenChange){.time = event->time});
}

void bw_effect_play(const BwEvent *event)
{
    GBytes *data;

    if (event->kind == BW_SCREEN) {
        return change_card(event);
    }
    if (event->kind == BW_DMA || event->kind == BW_PATCH) {
        return write_ram(event);
    }
    if (bw_event_is_of_disk(event->kind)) {
        return BW_NOTIFY(disk, event);
    }
    if (event->kind == BW_MMU) {
        return bw_effect_set_bits(event, 0);
    }
    if (event->kind == BW_FILL) {
        return fill_tlb(event);
    }
    if (event->kind == BW_SWITCH) {
        return switch_cpus(event);
    }
    data = g_bytes_new(event->data, event->data ? event->size : 0);
    BW_DEFER(g_bytes_unref, data);
    if (event->kind == BW_MAP && bw_map_stage(data)) {
        *bw_a20_mask() = deposit32(-1, 20, 1, event->value);
    } else if (event->kind != BW_RESET || !reset_cpu(event->cpu, data)) {
        fail_as_malformed(event);
    }
}

bool bw_is_new_root(const BwEvent *event)
{
    return event->kind == BW_FILL && event->value & BW_ON_NEW_ROOT;
}

bool bw_is_part_of_refill(const BwEvent *event)
{
    return (event->kind == BW_MMU || event->kind == BW_FILL) && !event->own_step &&
           !bw_is_new_root(event);
}

bool bw_is_side_effect(const BwEvent *event)
{
    return event->kind == BW_DMA || event->kind == BW_MAP || event->kind == BW_SCREEN ||
           bw_event_is_of_disk(event->kind) || (bw_on_hardware && bw_is_part_of_refill(event));
}
