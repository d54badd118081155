#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/machine/mmu/walk.h"
#include "engine/machine/vcpu.h"
#include "engine/passes/trace/filter.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/waypoints.h"

/* No instruction is longer, and no access that reaches a probe. */
#define LONGEST_ACCESS 16

BwFilter bw_filter;
static uint64_t *roots;
static const BwByteRange *ranges;

void bw_filter_set(const uint8_t *record, size_t size)
{
    const BwFilter *given = (const BwFilter *)record;

    if (size < sizeof(*given) || given->root_count > size || given->range_count > size ||
        size - sizeof(*given) !=
            given->root_count * sizeof(*roots) + given->range_count * sizeof(*ranges)) {
        bw_fail(BW_REFUSED, 0, "the trace's filter is malformed");
    }
    bw_filter = *given;
    g_free(roots);
    roots = g_memdup2(given + 1, size - sizeof(*given));
    ranges = (const BwByteRange *)(roots + given->root_count);
}

static BwByteRange with_earlier_starts(BwByteRange bytes)
{
    return (BwByteRange){bytes.first - MIN(bytes.first, LONGEST_ACCESS), bytes.last};
}

BwByteRange bw_filter_hull(void)
{
    BwByteRange hull = {UINT64_MAX, 0};

    for (size_t i = 0; i < bw_filter.range_count; i++) {
        hull = (BwByteRange){MIN(hull.first, ranges[i].first), MAX(hull.last, ranges[i].last)};
    }
    /* In 32-bit code, an access at the very top goes on at address 0. */
    if (!bw_filter.range_count || bw_filter.physical || hull.first < LONGEST_ACCESS) {
        return (BwByteRange){0, UINT64_MAX};
    }
    return with_earlier_starts(hull);
}

static bool is_in_wanted_space(void)
{
    BwRoot root = bw_current_root();

    for (size_t i = 0; root.paging != BW_PAGING_OFF && i < bw_filter.root_count; i++) {
        if (bw_root_address(root.paging, roots[i]) == root.table) {
            return true;
        }
    }
    return false;
}

bool bw_filter_passes(uint64_t vaddr, uint64_t paddr, unsigned size)
{
    uint64_t first = bw_filter.physical ? paddr : vaddr;
    bool in_range = !bw_filter.range_count;

    if (bw_filter.cpus && !(bw_filter.cpus >> bw_vcpu->number & 1)) {
        return false;
    }
    for (size_t i = 0; i < bw_filter.range_count && !in_range; i++) {
        in_range = first <= ranges[i].last && first + size - 1 >= ranges[i].first;
    }
    return in_range && (!bw_filter.root_count || is_in_wanted_space());
}

static bool page_overlaps(uint64_t page, uint64_t lines, BwByteRange bytes)
{
    uint64_t first = MAX(bytes.first, page), last = MIN(bytes.last, page + BW_PAGE_SIZE - 1);

    return first <= last && lines & bw_lines_of(first, last - first + 1);
}

static bool has_use(const BwSummary *summary, BwUse use, BwByteRange bytes)
{
    for (unsigned i = 0; i < summary->pages->len; i++) {
        BwUsedPage used = g_array_index(summary->pages, BwUsedPage, i);
        uint64_t page = BW_PAGE_OF(used.key);
        /* 32-bit code can reach a page from above 4 GiB. */
        uint64_t wrapped = page >> 32 == 1 ? (uint32_t)page : page;

        if (BW_IN_PAGE(used.key) == use &&
            (page_overlaps(page, used.lines, bytes) || page_overlaps(wrapped, used.lines, bytes))) {
            return true;
        }
    }
    return false;
}

static bool may_use_virtual(const BwSummary *summary, BwByteRange bytes)
{
    /* Code is known by where its blocks start, and their last instruction may leave that page. */
    return (bw_filter.accesses >> BW_ACCESS_READ & 1 && has_use(summary, BW_LOADED, bytes)) ||
           (bw_filter.accesses >> BW_ACCESS_WRITE & 1 && has_use(summary, BW_STORED, bytes)) ||
           (bw_filter.accesses >> BW_ACCESS_FETCH & 1 &&
            (bytes.first < LONGEST_ACCESS || has_use(summary, BW_RAN, with_earlier_starts(bytes))));
}

/* Of physical memory, a summary knows only the writes to RAM. */
static bool may_use_physical(const BwSummary *summary, BwByteRange bytes)
{
    BwByteRange offsets;

    return bw_filter.accesses != 1 << BW_ACCESS_WRITE ||
           bw_map_find(bytes.first) != bw_map_find(bytes.last) ||
           !bw_map_is_fixed(bytes.first, &offsets.first) ||
           !bw_map_is_fixed(bytes.last, &offsets.last) ||
           (bytes.first < MiB && bytes.last >= MiB) || has_use(summary, BW_RAM_WRITTEN, offsets);
}

bool bw_filter_may_pass_in_leg(uint64_t time)
{
    const BwSummary *summary = bw_filter.range_count ? bw_read_leg_summary(time) : NULL;

    for (size_t i = 0; summary && i < bw_filter.range_count; i++) {
        if ((bw_filter.physical ? may_use_physical : may_use_virtual)(summary, ranges[i])) {
            return true;
        }
    }
    return !summary;
}
