#include "engine/qemu.h"

#include "hw/display/vga_int.h"
#include "hw/display/vga_regs.h"

#include "hw/display/cirrus_vga_internal.h"

#include "engine/machine/memory/card.h"
#include "engine/machine/memory/vga_window.h"
#include "engine/record/devices/graphics.h"
#include "engine/record/devices/graphics_hooks.h"

#define DISPLAY_IS_ENABLED 0x20

#define CIRRUS_EXTENDED_MODE 0x07
#define CIRRUS_POINTER_MODE 0x12
#define CIRRUS_POINTER_PATTERN 0x13
#define CIRRUS_POINTER_IS_SHOWN 0x01
#define CIRRUS_POINTER_IS_LARGE 0x04
/* They lie at the end of video memory. */
#define CIRRUS_PATTERNS_SIZE (16 * KiB)

static MemoryRegion state_page;
static Object *first_device;
/* The first is NULL for a card that is no VGA. */
static VGACommonState *vga;
static const CirrusVGAState *cirrus;

static uint32_t routed_pages;
/* What the card is about to become. */
static BwCard latest;
static bool was_reached;

void bw_graphics_find_card(void)
{
    QemuConsole *console = qemu_console_lookup_by_index(0);
    RAMBlock *block;

    if (!console || !qemu_console_is_graphic(console) ||
        !(first_device = object_property_get_link(OBJECT(console), "device", NULL))) {
        return;
    }
    object_ref(first_device);
    RAMBLOCK_FOREACH (block) {
        if (block->mr->owner == first_device &&
            !strcmp(memory_region_name(block->mr), "vga.vram")) {
            vga = container_of(block->mr, VGACommonState, vram);
        }
    }
    if (vga && strstr(object_get_typename(first_device), "cirrus")) {
        cirrus = container_of(vga, CirrusVGAState, vga);
    }
    memory_region_init_ram_nomigrate(&state_page, NULL, "backwalk-card", BW_PAGE_SIZE,
                                     &error_fatal);
}

/* A bridge, another card or a misplaced BAR can take the window from this card. */
static uint32_t window_pages_in(const MemoryRegionSection *section)
{
    const MemoryRegion *region = section->mr;
    uint64_t start = section->offset_within_address_space - BW_VGA_WINDOW, first, end;

    if (!vga || start != section->offset_within_region ||
        (cirrus ? region != &cirrus->low_mem
                : region->ops != &vga_mem_ops || region->opaque != vga)) {
        return 0;
    }
    first = DIV_ROUND_UP(start, BW_PAGE_SIZE);
    end = (start + int128_get64(section->size)) / BW_PAGE_SIZE;
    return first < end ? MAKE_64BIT_MASK(first, end - first) : 0;
}

static void on_region_add(MemoryListener *listener G_GNUC_UNUSED, MemoryRegionSection *section)
{
    routed_pages |= window_pages_in(section);
    was_reached = true;
}

static void on_region_del(MemoryListener *listener G_GNUC_UNUSED, MemoryRegionSection *section)
{
    routed_pages &= ~window_pages_in(section);
    was_reached = true;
}

void bw_graphics_start(void)
{
    static MemoryListener listener = {
        .name = "backwalk-graphics",
        .region_add = on_region_add,
        .region_del = on_region_del,
    };
    size_t at;

    memory_listener_register(&listener, &address_space_memory);
    if (first_device) {
        bool is_placed = bw_card_place(memory_region_get_ram_addr(&state_page));

        g_assert(is_placed);
        bw_graphics_take_changes(&at);
    }
}

void bw_on_framebuffer(const DeviceState *device, void *pixels, uint32_t format, uint32_t width,
                       uint32_t height, uint32_t pitch)
{
    ram_addr_t offset;
    MemoryRegion *region;
    unsigned order = PIXMAN_FORMAT_TYPE(format), depth = PIXMAN_FORMAT_BPP(format);

    if (!first_device || (device ? &device->parent_obj != first_device
                                 : !object_dynamic_cast(first_device, "ramfb"))) {
        return;
    }
    was_reached = true;
    latest = (BwCard){0};
    if (pixels && (region = memory_region_from_host(pixels, &offset))) {
        latest = (BwCard){
            .memory = memory_region_get_ram_addr(region) + offset,
            .memory_size = (uint64_t)pitch * (height - 1) + width * depth / 8,
            .flags = BW_CARD_IS_ON | (order == PIXMAN_TYPE_BGRA ? BW_CARD_BIG_ENDIAN : 0) |
                     (order == PIXMAN_TYPE_ABGR ? BW_CARD_RED_FIRST : 0),
            .width = width,
            .height = height,
            .depth = depth,
            .pitch = pitch,
        };
    }
}

void bw_on_region_access(const MemoryRegion *region)
{
    /* A list of ports has the card as its parent, and any other region as its owner. */
    was_reached |= region->owner == first_device || region->parent_obj.parent == first_device;
}

bool bw_graphics_was_reached(void)
{
    return was_reached;
}

void bw_graphics_hand_over(void)
{
    if (vga) {
        vga->latch = bw_card()->latches;
    }
}

void bw_graphics_redraw(const BwScreenChange *change)
{
    if (change->changed) {
        vga->plane_updated |= change->changed;
        cpu_physical_memory_set_dirty_flag(latest.memory + 4ull * change->index, DIRTY_MEMORY_VGA);
    }
}

static void describe_cirrus(BwCard *card)
{
    const uint8_t *sequencer = vga->sr;
    bool is_large = sequencer[CIRRUS_POINTER_MODE] & CIRRUS_POINTER_IS_LARGE;

    /* In its own modes, QEMU's card serves the window, and the log has what it does. */
    if (sequencer[CIRRUS_EXTENDED_MODE] & 1) {
        card->window_pages = 0;
    }
    card->pointer_size = !(sequencer[CIRRUS_POINTER_MODE] & CIRRUS_POINTER_IS_SHOWN) ? 0
                         : is_large                                                  ? 64
                                                                                     : 32;
    card->pointer_x = vga->hw_cursor_x;
    card->pointer_y = vga->hw_cursor_y;
    card->pointer_image = cirrus->real_vram_size - CIRRUS_PATTERNS_SIZE +
                          (sequencer[CIRRUS_POINTER_PATTERN] & (is_large ? 0x3c : 0x3f)) * 256;
    memcpy(card->pointer_colours[0], &cirrus->cirrus_hidden_palette[0], 3);
    memcpy(card->pointer_colours[1], &cirrus->cirrus_hidden_palette[15 * 3], 3);
}

static void describe_vga(BwCard *card)
{
    bool uses_vbe = vga->vbe_regs[VBE_DISPI_INDEX_ENABLE] & VBE_DISPI_ENABLED;
    VGADisplayParams scan;
    int width, height;

    vga->get_params(vga, &scan);
    vga->get_resolution(vga, &width, &height);
    card->memory = memory_region_get_ram_addr(&vga->vram);
    card->memory_size = vga->vram_size;
    card->flags = BW_CARD_IS_VGA | (vga->ar_index & DISPLAY_IS_ENABLED ? BW_CARD_IS_ON : 0) |
                  (vga->big_endian_fb ? BW_CARD_BIG_ENDIAN : 0) |
                  (vga->dac_8bit ? BW_CARD_WIDE_DAC : 0) |
                  (vga->sr[VGA_SEQ_MEMORY_MODE] & VGA_SR04_CHN_4M ? BW_CARD_SKIPS_LATCHES : 0) |
                  (vga->force_shadow ? BW_CARD_COUNTS_ROWS : 0);
    card->latches = vga->latch;
    card->window_pages = routed_pages;
    card->bank = vga->bank_offset;
    card->width = width;
    card->height = height;
    card->depth = vga->get_bpp(vga);
    card->start = 4 * scan.start_addr;
    card->pitch = scan.line_offset;
    card->split_line = scan.line_compare;
    card->panning = scan.hpel;
    memcpy(card->sequencer, uses_vbe ? vga->sr_vbe : vga->sr, sizeof(card->sequencer));
    memcpy(card->graphics, vga->gr, sizeof(card->graphics));
    memcpy(card->attribute, vga->ar, sizeof(card->attribute));
    memcpy(card->crtc, vga->cr, sizeof(card->crtc));
    memcpy(card->dac, vga->palette, sizeof(card->dac));
    if (cirrus) {
        describe_cirrus(card);
    }
}

size_t bw_graphics_take_changes(size_t *at)
{
    const uint8_t *old = (const uint8_t *)bw_card(), *new = (const uint8_t *)&latest;
    size_t end = sizeof(latest);

    was_reached = false;
    if (vga) {
        describe_vga(&latest);
    }
    if (!old || !memcmp(old, new, sizeof(latest))) {
        return 0;
    }
    for (*at = 0; old[*at] == new[*at];) {
        ++*at;
    }
    while (end >= 8 && !memcmp(old + end - 8, new + end - 8, 8)) {
        end -= 8;
    }
    while (old[end - 1] == new[end - 1]) {
        end--;
    }
    bw_card_change(*at, new + *at, end - *at);
    return end - *at;
}
