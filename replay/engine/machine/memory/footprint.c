#include "engine/qemu.h"

#include "engine/machine/memory/footprint.h"

#define HUGE_PAGE (2 * MiB)
#define PAGES_IN_HUGE (HUGE_PAGE / BW_PAGE_SIZE)
/* Huge pages may take this many times the memory that was written. */
#define MOST_INFLATION 3

static unsigned long *has_page, *has_region;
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
    allowance = free_bytes;
    if (sees_writes_late) {
        bitmap_fill(has_region, regions = all_regions);
    }
    is_huge = can_afford_huge_pages();
    advise();
}

void bw_footprint_note(uint32_t page)
{
    if (test_and_set_bit(page, has_page)) {
        return;
    }
    pages++;
    regions += !test_and_set_bit(page / PAGES_IN_HUGE, has_region);
    if (is_huge != can_afford_huge_pages()) {
        is_huge = !is_huge;
        advise();
    }
}

uint64_t bw_footprint_pages(void)
{
    return pages;
}
