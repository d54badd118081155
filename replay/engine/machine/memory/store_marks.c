#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/store_marks.h"
#include "engine/machine/vcpu.h"

/* Wiping a page costs less than getting it from the host again, so this many are kept. */
#define MOST_KEPT_PAGES (64 * MiB / BW_PAGE_SIZE)
#define FEWEST_SLOT_BITS 12

BwStoreMarks bw_store_marks;

static uint8_t *shadow;
static bool is_wiped;
/* The pages of the shadow that take memory. */
static unsigned long *is_kept;
static size_t kept_count;

static GArray *mappings;
/* A hash table of their numbers, counted from 1. It is at most half full. */
static uint32_t *slots;
static unsigned slot_bits;

static uint32_t *slot_for(const BwMapping *mapping)
{
    size_t at = (mapping->vaddr + 5 * mapping->paddr) * 0x9e3779b97f4a7c15 >> (64 - slot_bits);

    while (slots[at] &&
           memcmp(&g_array_index(mappings, BwMapping, slots[at] - 1), mapping, sizeof(*mapping))) {
        at = (at + 1) % ((size_t)1 << slot_bits);
    }
    return &slots[at];
}

static void make_slots(unsigned bits)
{
    g_free(slots);
    slots = g_new0(uint32_t, (size_t)1 << (slot_bits = bits));
    for (unsigned i = 0; i < mappings->len; i++) {
        *slot_for(&g_array_index(mappings, BwMapping, i)) = i + 1;
    }
}

static void give_back_shadow(void)
{
    qemu_madvise(shadow, bw_ram_size(), QEMU_MADV_DONTNEED);
    g_free(is_kept);
    is_kept = bitmap_new(bw_ram_size() >> BW_PAGE_BITS);
    kept_count = 0;
}

bool bw_marks_begin(void)
{
    if (!shadow) {
        void *memory = mmap(NULL, bw_ram_size(), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

        if (memory == MAP_FAILED) {
            return false;
        }
        shadow = memory;
        qemu_madvise(shadow, bw_ram_size(), QEMU_MADV_NOHUGEPAGE);
        mappings = g_array_new(false, false, sizeof(BwMapping));
    }
    if (!is_wiped || kept_count > MOST_KEPT_PAGES) {
        give_back_shadow();
    }
    if (!bw_store_marks.distance) {
        bw_store_marks.distance = (uintptr_t)shadow - (uintptr_t)bw_ram_host(0);
        tb_flush(bw_cpu);
    }
    is_wiped = false;
    g_array_set_size(mappings, 0);
    make_slots(MAX(slot_bits, FEWEST_SLOT_BITS + 1) - 1);
    bw_flush_soft_tlbs();
    return true;
}

void bw_marks_choose(uint8_t mark)
{
    bw_store_marks.mark = mark * UINT64_C(0x0101010101010101);
}

void bw_on_mapping(uint64_t vaddr, uint64_t paddr, int rights)
{
    const BwMapRange *range = bw_map_find(paddr);

    rights &= !range ? 0 : PAGE_EXEC | (range->kind == BW_RAM ? PAGE_WRITE : 0);
    if (rights) {
        BwMapping mapping = {vaddr, paddr, range->offset + (paddr - range->address), rights};
        uint32_t *slot = slot_for(&mapping);

        if (!*slot) {
            *slot = g_array_append_val(mappings, mapping)->len;
            if (mappings->len >> (slot_bits - 1)) {
                make_slots(slot_bits + 1);
            }
        }
    }
}

const GArray *bw_marks_mappings(void)
{
    return mappings;
}

void bw_marks_take(void (*visit)(uint64_t offset, const uint8_t *marks))
{
    const GArray *written = bw_ram_written();

    for (unsigned i = 0; i < written->len; i++) {
        uint32_t page = g_array_index(written, uint32_t, i);
        uint8_t *marks = shadow + page * BW_PAGE_SIZE;

        visit(page * BW_PAGE_SIZE, marks);
        if (!buffer_is_zero(marks, BW_PAGE_SIZE)) {
            memset(marks, 0, BW_PAGE_SIZE);
        }
        kept_count += !test_and_set_bit(page, is_kept);
    }
    is_wiped = true;
}

void bw_marks_remove_from_code(void)
{
    if (bw_store_marks.distance) {
        bw_store_marks = (BwStoreMarks){0};
        tb_flush(bw_cpu);
    }
}
