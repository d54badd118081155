#include "engine/qemu.h"

#include "hw/i386/apic.h"
#include "qemu/guest-random.h"
#include "system/reset.h"

#include "engine/machine/clock.h"
#include "engine/machine/landmark.h"
#include "engine/machine/memory/card.h"
#include "engine/machine/memory/footprint.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/tcg/inputs.h"
#include "engine/machine/tcg/state.h"
#include "engine/record/devices/bus.h"
#include "engine/record/devices/console.h"
#include "engine/record/devices/ending.h"
#include "engine/record/devices/graphics.h"
#include "engine/record/devices/hooks.h"
#include "engine/record/devices/hotplug.h"
#include "engine/record/devices/initial_pages.h"
#include "engine/record/devices/ports.h"
#include "engine/record/devices/schedule.h"
#include "engine/record/devices/screen_texts.h"
#include "engine/record/devices/sectors_in_ram.h"
#include "engine/record/file/log.h"
#include "engine/record/file/page_copies.h"

/* A guest may have this much in huge pages, however little it writes. */
#define FREE_HUGE_PAGES (64 * MiB)

#define LARGEST_DMA_EVENT MiB

#define UART_DATA 0x3f8
#define UART_LINE_CONTROL 0x3fb
#define UART_MODEM_CONTROL 0x3fc
#define UART_DIVISOR_LATCH 0x80
#define UART_LOOPBACK 0x10

/* The step that devices are running in, and whether they have done anything to log. */
static BwEvent cause;
static bool caused_anything;
static void (*on_devices_done)(bool in_own_step);
static GBytes *states_before[BW_MOST_CPUS];
static unsigned resets[BW_MOST_CPUS];

/* The RAM that existed when recording began. The CPU reaches any other as MMIO. */
static GHashTable *recorded_ram;
static GArray *board_ranges;
static bool board_changed;
static int32_t logged_a20_mask;

static struct {
    bool divisor_latch, loopback;
} uart;

static void log_effect(BwEventKind kind, uint64_t address, uint64_t value, const void *data,
                       size_t size)
{
    BwEvent event = cause;

    event.kind = kind;
    event.address = address;
    event.value = value;
    event.data = data;
    event.size = size;
    bw_log_add(&event);
    caused_anything = true;
}

void bw_bus_log(BwEventKind kind, uint64_t address, uint64_t value, const void *data, size_t size)
{
    log_effect(kind, address, value, data, size);
}

void bw_bus_call_when_devices_are_done(void (*function)(bool in_own_step))
{
    on_devices_done = function;
}

static void finish_devices(bool in_own_step)
{
    if (on_devices_done) {
        on_devices_done(in_own_step);
    }
}

void bw_on_device_write(MemoryRegion *region, uint64_t offset, uint64_t size)
{
    uint64_t start, end;

    if (!recorded_ram || !g_hash_table_contains(recorded_ram, region)) {
        return;
    }
    start = memory_region_get_ram_addr(region) + offset;
    end = memory_region_get_ram_addr(region) + MIN(offset + size, memory_region_size(region));
    for (uint64_t at = start; at < end; at += LARGEST_DMA_EVENT) {
        uint64_t piece = MIN(end - at, (uint64_t)LARGEST_DMA_EVENT);

        log_effect(BW_DMA, at, 0, bw_ram_host(at), piece);
        bw_ram_changed(at, piece);
        bw_card_announce_dma(&(BwEvent){.kind = BW_DMA, .address = at, .size = piece});
        bw_sectors_note(bw_ram_host(at), piece);
    }
}

static BwMapKind kind_of(const MemoryRegionSection *section)
{
    if (section->mr->rom_device) {
        return section->mr->romd_mode ? BW_FLASH : BW_BUSY_FLASH;
    }
    /* KVM loops for ever on a descriptor that it cannot mark, so QEMU ignores PAM there too. */
    return (bw_on_hardware ? section->mr->readonly : section->readonly) ? BW_ROM : BW_RAM;
}

bool bw_bus_keeps_memory_of(const Object *owner)
{
    RAMBlock *block;

    RCU_READ_LOCK_GUARD();
    RAMBLOCK_FOREACH (block) {
        if (block->mr->owner == owner && g_hash_table_contains(recorded_ram, block->mr)) {
            return true;
        }
    }
    return false;
}

/* False for what is not whole pages of recorded RAM. */
static bool range_of(const MemoryRegionSection *section, BwMapRange *range)
{
    uint64_t address = section->offset_within_address_space, start, end;

    if (!g_hash_table_contains(recorded_ram, section->mr) ||
        BW_IN_PAGE(address - section->offset_within_region)) {
        return false;
    }
    start = ROUND_UP(address, BW_PAGE_SIZE);
    end = BW_PAGE_OF(address + int128_get64(section->size));
    *range = (BwMapRange){
        .address = start,
        .size = end - start,
        .offset = memory_region_get_ram_addr(section->mr) + section->offset_within_region +
                  (start - address),
        .kind = kind_of(section),
    };
    return start < end;
}

static unsigned ranges_below(uint64_t address)
{
    unsigned count = 0;

    while (count < board_ranges->len &&
           g_array_index(board_ranges, BwMapRange, count).address < address) {
        count++;
    }
    return count;
}

static void on_region_add(MemoryListener *listener G_GNUC_UNUSED, MemoryRegionSection *section)
{
    BwMapRange range;

    if (range_of(section, &range)) {
        g_array_insert_val(board_ranges, ranges_below(range.address), range);
        board_changed = true;
    }
}

static void on_region_del(MemoryListener *listener G_GNUC_UNUSED, MemoryRegionSection *section)
{
    BwMapRange range;

    if (range_of(section, &range)) {
        g_array_remove_index(board_ranges, ranges_below(range.address));
        board_changed = true;
    }
}

static void stage_board_map(void)
{
    g_autoptr(GBytes) map = g_bytes_new(board_ranges->data, board_ranges->len * sizeof(BwMapRange));
    bool well_formed = bw_map_stage(map);

    g_assert(well_formed);
    board_changed = false;
    logged_a20_mask = *bw_a20_mask();
}

static void log_map_change(void)
{
    /* KVM has no A20 gate. */
    if (bw_on_hardware) {
        *bw_a20_mask() = -1;
    }
    if (board_changed || *bw_a20_mask() != logged_a20_mask) {
        stage_board_map();
        log_effect(BW_MAP, 0, extract32(logged_a20_mask, 20, 1), board_ranges->data,
                   board_ranges->len * sizeof(BwMapRange));
    }
}

static void log_card_change(void)
{
    size_t at, size = bw_graphics_take_changes(&at);

    if (size) {
        log_effect(BW_SCREEN, at, 0, (const uint8_t *)bw_card() + at, size);
        bw_card_announce(&(BwScreenChange){.time = cause.time});
    }
}

static void access_device(BwEvent *event)
{
    cause = *event;
    bw_graphics_hand_over();
    if (event->kind == BW_PORT_READ || event->kind == BW_PORT_WRITE) {
        bw_ports_access(event);
    } else {
        address_space_rw(&address_space_memory, event->address, cpu_get_mem_attrs(bw_env),
                         &event->value, event->size, event->kind == BW_MMIO_WRITE);
    }
    finish_devices(false);
    log_map_change();
    if (bw_graphics_was_reached()) {
        log_card_change();
    }
    bw_schedule_note_interrupts();
    /* The recording ends with the step that powers the machine off. */
    if (qemu_shutdown_requested_get()) {
        bw_request_attention();
    }
}

static void access_msr(BwEvent *event)
{
    X86CPU *cpu = env_archcpu(bw_env);
    bool write = event->kind == BW_MSR_WRITE;
    int result = 0;

    BQL_LOCK_GUARD();
    if (event->address == MSR_CORE_THREAD_COUNT) {
        event->value = cpu_x86_get_msr_core_thread_count(cpu);
    } else if (event->address != MSR_IA32_APICBASE) {
        result = write ? apic_msr_write(event->address - MSR_APIC_START, event->value)
                       : apic_msr_read(event->address - MSR_APIC_START, &event->value);
    } else if (!write) {
        event->value = cpu_get_apic_base(cpu->apic_state);
    } else if (event->value & MSR_IA32_APICBASE_RESERVED) {
        result = -1;
    } else {
        result = cpu_set_apic_base(cpu->apic_state, event->value);
    }
    if (result < 0) {
        event->size = 0;
    }
    bw_schedule_note_interrupts();
}

static void input(BwEvent *event)
{
    static uint32_t leaf[BW_CPUID_SIZE / 4];

    switch (event->kind) {
    case BW_PORT_READ:
    case BW_MMIO_READ:
        access_device(event);
        break;
    case BW_TSC:
        event->value = cpu_get_tsc(bw_env);
        break;
    case BW_RANDOM:
        qemu_guest_getrandom_nofail(&event->value, sizeof(event->value));
        break;
    case BW_CR8:
        event->value = cpu_get_apic_tpr(env_archcpu(bw_env)->apic_state);
        break;
    case BW_CPUID:
        cpu_x86_cpuid(bw_env, event->address, event->address >> 32, &leaf[0], &leaf[1], &leaf[2],
                      &leaf[3]);
        event->data = (uint8_t *)leaf;
        break;
    default:
        access_msr(event);
    }
    bw_log_add(event);
}

static void track_uart(uint16_t port, uint8_t byte)
{
    if (port == UART_LINE_CONTROL) {
        uart.divisor_latch = byte & UART_DIVISOR_LATCH;
    } else if (port == UART_MODEM_CONTROL) {
        uart.loopback = byte & UART_LOOPBACK;
    } else if (port == UART_DATA && !uart.divisor_latch && !uart.loopback) {
        log_effect(BW_CONSOLE, port, byte, NULL, 1);
        bw_console_sent(byte);
    }
}

static void output(const BwEvent *event)
{
    BwEvent write = *event;

    access_device(&write);
    if (event->kind == BW_PORT_WRITE) {
        track_uart(event->address, event->value);
    }
    /* Where nothing counts steps, the guest's own exits are the clock. */
    if (bw_on_hardware) {
        bw_log_add(event);
    }
}

static void note(const BwEvent *event)
{
    if (event->kind == BW_TRIPLE_FAULT) {
        bw_ending_note_triple_fault();
    }
    bw_log_add(event);
}

static void mmu_write(const BwEvent *event, uintptr_t ra G_GNUC_UNUSED)
{
    uint8_t *entry = bw_map_host(event->address);

    bw_log_add(event);
    bw_page_copies_save(entry, 1);
    *entry |= event->value;
    bw_ram_changed(bw_map_offset(event->address), 1);
}

static void before_store(uint64_t offset)
{
    bw_page_copies_save(bw_ram_host(offset), 1);
}

static void screen_changed(const BwScreenChange *change)
{
    bw_graphics_redraw(change);
    bw_screen_texts_note(change);
}

const BwDriver bw_bus_driver = {
    .live = true,
    .input = input,
    .output = output,
    .screen_changed = screen_changed,
    .note = note,
    .mmu_write = mmu_write,
    .control_write = bw_log_note_root,
    .before_store = before_store,
};

void bw_bus_begin_outside(void)
{
    cause = bw_event_here(BW_RESET, 0);
    cause.own_step = true;
    caused_anything = false;
    bw_graphics_hand_over();
    BW_FOR_EACH_CPU {
        states_before[bw_vcpu->number] = bw_state_save();
    }
}

/* Both the recording and its replays go on from the state as it loads. */
static void adopt_state(GBytes *state)
{
    bw_state_load(state);
    bw_tlb_reset();
}

/* A CPU that is plugged in has no state before, and one that is unplugged has none afterwards. */
static void log_any_reset(BwVcpu *vcpu, unsigned number)
{
    g_autoptr(GBytes) before = g_steal_pointer(&states_before[number]) ?: g_bytes_new(NULL, 0);
    g_autoptr(GBytes) after = NULL;

    cause.cpu = number;
    if (!vcpu->present) {
        if (g_bytes_get_size(before)) {
            log_effect(BW_RESET, 0, 0, NULL, 0);
        }
        return;
    }
    BW_WITH_CPU (vcpu) {
        after = bw_state_save();
        if (!g_bytes_equal(after, before)) {
            log_effect(BW_RESET, 0, 0, g_bytes_get_data(after, NULL), g_bytes_get_size(after));
            adopt_state(after);
            resets[number]++;
        }
    }
}

void bw_bus_end_outside(void)
{
    finish_devices(true);
    bw_hotplug_adopt_new();
    log_map_change();
    log_card_change();
    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        log_any_reset(&bw_vcpus[i], i);
    }
    bw_set_now(cause.time + caused_anything);
    bw_map_commit();
}

unsigned bw_bus_resets(void)
{
    return resets[bw_vcpu->number];
}

static void on_reset(void *opaque G_GNUC_UNUSED)
{
    memset(&uart, 0, sizeof(uart));
}

void bw_bus_start(void)
{
    static MemoryListener listener = {
        .name = "backwalk",
        .region_add = on_region_add,
        .region_del = on_region_del,
    };
    uint64_t size = 0;
    RAMBlock *block;

    /* A balloon would hand pages back to the host, which turns them into zeros unseen. */
    ram_block_discard_disable(true);
    bw_graphics_find_card();
    recorded_ram = g_hash_table_new(NULL, NULL);
    RAMBLOCK_FOREACH (block) {
        /* Resizable blocks hold firmware tables, which the guest gets only by DMA. */
        if (!(block->flags & RAM_RESIZEABLE)) {
            memory_region_ref(block->mr);
            g_hash_table_add(recorded_ram, block->mr);
            size = MAX(size, block->offset + block->used_length);
        }
    }
    bw_ram_init(size);
    bw_footprint_init(size, FREE_HUGE_PAGES, bw_on_hardware);
    RAMBLOCK_FOREACH (block) {
        if (g_hash_table_contains(recorded_ram, block->mr)) {
            bw_note_initial_pages(block);
        }
    }
    bw_graphics_start();
    bw_ports_start();
    board_ranges = g_array_new(false, false, sizeof(BwMapRange));
    memory_listener_register(&listener, &address_space_memory);
    stage_board_map();
    bw_map_commit();
    BW_FOR_EACH_CPU {
        g_autoptr(GBytes) state = bw_state_save();

        adopt_state(state);
    }
    qemu_register_reset(on_reset, NULL);
}
