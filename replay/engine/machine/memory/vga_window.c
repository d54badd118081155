#include "engine/qemu.h"

#include "hw/display/vga_regs.h"

#include "engine/machine/memory/card.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/vga_window.h"

#define EACH_PLANE 0x01010101u
#define COMPARES_COLOURS 0x08
#define NOWHERE UINT64_MAX

typedef struct Aperture {
    uint64_t address, size, bank;
} Aperture;

/* Where an access goes: the number of a byte, and a bit for each plane that it may touch. */
typedef struct Target {
    uint64_t index;
    uint8_t planes;
} Target;

bool bw_vga_claims(uint64_t paddr)
{
    const BwCard *card = bw_is_in_vga_window(paddr) ? bw_card() : NULL;

    return card && card->window_pages >> (paddr - BW_VGA_WINDOW) / BW_PAGE_SIZE & 1;
}

static inline Aperture aperture_of(const BwCard *card)
{
    switch (card->graphics[VGA_GFX_MISC] >> 2 & 3) {
    case 0:
        return (Aperture){0xa0000, 128 * KiB, 0};
    case 1:
        return (Aperture){0xa0000, 64 * KiB, card->bank};
    case 2:
        return (Aperture){0xb0000, 32 * KiB, 0};
    default:
        return (Aperture){0xb8000, 32 * KiB, 0};
    }
}

static bool chains_four(const BwCard *card)
{
    return card->sequencer[VGA_SEQ_MEMORY_MODE] & VGA_SR04_CHN_4M;
}

/* Reads and writes each have their own bit for taking turns between the odd and the even planes. */
static inline Target target_of(const BwCard *card, uint64_t paddr, bool is_write)
{
    Aperture aperture = aperture_of(card);
    uint64_t at = paddr - aperture.address + aperture.bank;
    bool alternates = is_write ? !(card->sequencer[VGA_SEQ_MEMORY_MODE] & VGA_SR04_SEQ_MODE)
                               : card->graphics[VGA_GFX_MODE] & VGA_GR05_HOST_ODD_EVEN;
    Target target = {at, alternates ? 0x5 << at % 2 : 0xf};

    if (paddr - aperture.address >= aperture.size) {
        return (Target){NOWHERE, 0};
    }
    if (chains_four(card)) {
        target = (Target){at & ~3ull, 1 << at % 4};
    } else if (card->graphics[VGA_GFX_MISC] & VGA_GR06_CHAIN_ODD_EVEN) {
        target.index &= ~1ull;
    }
    if (card->crtc[VGA_CRTC_UNDERLINE] & VGA_CR14_DW) {
        target.index /= 4;
    } else if (alternates && !(card->crtc[VGA_CRTC_MODE] & VGA_CR17_WORD_BYTE)) {
        target.index /= 2;
    }
    return target;
}

static uint8_t *planes_at(const BwCard *card, Target target)
{
    return target.planes ? bw_card_planes(card, target.index) : NULL;
}

/* Of the planes that the address allows, the register chooses one. */
static unsigned plane_to_read(const BwCard *card, Target target)
{
    unsigned chosen = card->graphics[VGA_GFX_PLANE_READ] & 3;

    if (chains_four(card)) {
        return ctz32(target.planes);
    }
    return target.planes >> chosen & 1 ? chosen : chosen ^ 1;
}

/* All ones in the byte of each plane whose bit is set. */
static uint32_t spread(unsigned planes)
{
    return ((planes & 0xf) * 0x204081 & EACH_PLANE) * 0xff;
}

static uint8_t value_read(const BwCard *card, Target target, uint32_t planes)
{
    uint32_t unlike;

    if (card->flags & BW_CARD_SKIPS_LATCHES || !(card->graphics[VGA_GFX_MODE] & COMPARES_COLOURS)) {
        return planes >> 8 * plane_to_read(card, target);
    }
    unlike = (planes ^ spread(card->graphics[VGA_GFX_COMPARE_VALUE])) &
             spread(card->graphics[VGA_GFX_COMPARE_MASK]);
    return ~(unlike | unlike >> 8 | unlike >> 16 | unlike >> 24);
}

int bw_vga_peek(uint64_t paddr)
{
    const BwCard *card = bw_vga_claims(paddr) ? bw_card() : NULL;
    Target target = card ? target_of(card, paddr, false) : (Target){0};
    const uint8_t *planes = planes_at(card, target);

    return planes ? value_read(card, target, bw_load32(planes)) : -1;
}

static uint8_t read_byte(const BwCard *card, uint64_t paddr)
{
    Target target = target_of(card, paddr, false);
    const uint8_t *planes = planes_at(card, target);
    uint32_t loaded;

    if (!planes) {
        return 0xff;
    }
    loaded = bw_load32(planes);
    if (!(card->flags & BW_CARD_SKIPS_LATCHES) && loaded != card->latches) {
        bw_card_change(offsetof(BwCard, latches), &loaded, sizeof(loaded));
    }
    return value_read(card, target, loaded);
}

/* What the four write modes make of the CPU's byte and the latches, for all planes. */
static uint32_t value_written(const BwCard *card, uint8_t byte)
{
    const uint8_t *graphics = card->graphics;
    uint32_t rotated = ror8(byte, graphics[VGA_GFX_DATA_ROTATE] & 7) * EACH_PLANE;
    uint32_t colour = spread(graphics[VGA_GFX_SR_VALUE]);
    uint32_t coloured = spread(graphics[VGA_GFX_SR_ENABLE]);
    uint32_t open_bits = graphics[VGA_GFX_BIT_MASK] * EACH_PLANE, latches = card->latches;
    uint32_t by_mode[] = {(rotated & ~coloured) | (colour & coloured), 0, spread(byte), colour};
    unsigned mode = graphics[VGA_GFX_MODE] & 3;
    uint32_t data = by_mode[mode];
    uint32_t by_operation[] = {data, data & latches, data | latches, data ^ latches};

    if (chains_four(card)) {
        return byte * EACH_PLANE;
    }
    open_bits &= mode == 1 ? 0 : mode == 3 ? rotated : UINT32_MAX;
    return (by_operation[graphics[VGA_GFX_DATA_ROTATE] >> 3 & 3] & open_bits) |
           (latches & ~open_bits);
}

static void write_byte(const BwCard *card, uint64_t paddr, uint8_t byte, uint64_t time)
{
    Target target = target_of(card, paddr, true);
    BwScreenChange change = {time, target.planes & card->sequencer[VGA_SEQ_PLANE_WRITE], 0,
                             target.index};
    uint8_t *planes = planes_at(card, target);
    uint32_t value = value_written(card, byte);

    if (!planes || !change.planes) {
        return;
    }
    bw_ram_will_change(card->memory + 4 * target.index);
    for (unsigned plane = 0; plane < 4; plane++, value >>= 8) {
        if (change.planes >> plane & 1 && planes[plane] != (uint8_t)value) {
            planes[plane] = value;
            change.changed |= 1 << plane;
        }
    }
    bw_ram_changed(card->memory + 4 * target.index, 4);
    bw_card_announce(&change);
}

void bw_vga_access(BwEvent *access)
{
    const BwCard *card = bw_card();

    for (unsigned i = 0; i < access->size; i++) {
        if (access->kind == BW_MMIO_WRITE) {
            write_byte(card, access->address + i, access->value >> 8 * i, access->time);
        } else {
            access->value =
                deposit64(access->value, 8 * i, 8, read_byte(card, access->address + i));
        }
    }
}

BwVgaPlace bw_vga_place(uint64_t paddr)
{
    const BwCard *card = bw_vga_claims(paddr) && !bw_map_find(paddr) ? bw_card() : NULL;
    Target read = card ? target_of(card, paddr, false) : (Target){0};
    BwVgaPlace place = {0};

    if (planes_at(card, read)) {
        place.offset = card->memory + 4 * read.index;
        place.read_plane = plane_to_read(card, read);
        place.planes = read.planes == 0xf ? 0xf : 1 << place.read_plane;
    }
    return place;
}

BwVgaPlace bw_vga_store_place(uint64_t paddr)
{
    const BwCard *card = bw_vga_claims(paddr) && !bw_map_find(paddr) ? bw_card() : NULL;
    Target target = card ? target_of(card, paddr, true) : (Target){0};

    if (!planes_at(card, target)) {
        return (BwVgaPlace){0};
    }
    return (BwVgaPlace){card->memory + 4 * target.index,
                        target.planes & card->sequencer[VGA_SEQ_PLANE_WRITE], 0};
}

unsigned bw_vga_addresses_of(uint64_t offset, uint64_t found[BW_MOST_VGA_ADDRESSES])
{
    const BwCard *card = bw_card();
    Aperture aperture = aperture_of(card);
    uint64_t index = (offset - card->memory) / 4;
    unsigned count = 0;

    /* One, two or four addresses in a row share a byte's number. */
    for (unsigned scale = 1; scale <= 4 && !count; scale *= 2) {
        for (unsigned i = 0; i < BW_MOST_VGA_ADDRESSES; i++) {
            uint64_t paddr = aperture.address + index * scale + i - aperture.bank;
            BwVgaPlace place = bw_vga_place(paddr);

            if (place.planes && place.offset == offset) {
                found[count++] = paddr;
            }
        }
    }
    return count;
}
