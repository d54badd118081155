#include "engine/qemu.h"

#include "engine/machine/memory/footprint.h"
#include "engine/machine/memory/ram.h"

#define HUGE_PAGE (2 * MiB)
#define PAGES_IN_HUGE (HUGE_PAGE / BW_PAGE_SIZE)
/* Huge pages may take this many times the memory that was written. */
#define MOST_INFLATION 4
/* MADV_COLLAPSE, which came with Linux 6.1. */
#define COLLAPSE 25

static unsigned long *has_page, *has_region;
/* The regions that were first written while they could not have a huge page. */
static unsigned long *is_split;
static uint64_t pages, regions, allowance;
static bool is_huge;

static void advise(void)
{
    RAMBlock *block;

    RCU_READ_LOCK_GUARD();
    RAMBLOCK_FOREACH (block) {
        qemu_madvise(block->host, block->max_length,
                     is_huge ? QEMU_MADV_HUGEPAGE : QEMU_MADV_NOHUGEPAGE);
    }
}

/* Each region counts as a huge page, since the host may make it one at any time. */
static bool can_afford_huge_pages(void)
{
    return (regions + 1) * HUGE_PAGE <= allowance + MOST_INFLATION * pages * BW_PAGE_SIZE;
}

void bw_footprint_init(uint64_t ram_size, uint64_t free_bytes, bool sees_writes_late)
{
    uint64_t all_regions = DIV_ROUND_UP(ram_size, HUGE_PAGE);

    has_page = bitmap_new(ram_size >> BW_PAGE_BITS);
    has_region = bitmap_new(all_regions);
    is_split = bitmap_new(all_regions);
    allowance = free_bytes;
    if (sees_writes_late) {
        bitmap_fill(has_region, regions = all_regions);
    }
    is_huge = can_afford_huge_pages();
    advise();
}

void bw_footprint_note(uint32_t page)
{
    uint32_t region = page / PAGES_IN_HUGE;
    bool is_new;

    if (test_and_set_bit(page, has_page)) {
        return;
    }
    pages++;
    is_new = !test_and_set_bit(region, has_region);
    regions += is_new;
    if (is_huge != can_afford_huge_pages()) {
        is_huge = !is_huge;
        advise();
    }
    if (!is_huge && is_new) {
        set_bit(region, is_split);
    } else if (is_huge && test_and_clear_bit(region, is_split)) {
        madvise(QEMU_ALIGN_PTR_DOWN(bw_ram_host(page * BW_PAGE_SIZE), HUGE_PAGE), HUGE_PAGE,
                COLLAPSE);
    }
}

uint64_t bw_footprint_pages(void)
{
    return pages;
}
