#include "engine/qemu.h"

#include "engine/machine/vcpu.h"
#include "engine/record/devices/blits.h"

/* A gap of this many bytes, as in a glyph, takes less room in the log than another event. */
#define WIDEST_GAP 16

/* What has been drawn, and is not logged yet. */
static uint64_t start, end;

void bw_blit_drew(MemoryRegion *memory, uint64_t offset, unsigned size)
{
    if (!bw_active) {
        return;
    }
    if (start == end || offset > end + WIDEST_GAP || offset + size + WIDEST_GAP < start) {
        bw_blit_finish(memory);
        start = end = offset;
    }
    start = MIN(start, offset);
    end = MAX(end, offset + size);
}

bool bw_blit_finish(MemoryRegion *memory)
{
    if (start < end) {
        memory_region_set_dirty(memory, start, end - start);
        start = end;
    }
    return bw_active;
}
