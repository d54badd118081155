/* The running CPU's memory slots, which mirror the memory map, and the pages that it writes. */
#pragma once

/* Makes the slots those of the map that was staged last. */
void bw_slots_sync_with_map(void);

/* Returns whether the page is likely to be written again soon. */
typedef bool BwPageVisitor(uint64_t page, void *opaque);

/*
 * Reports to ram.h, and to the visitor if there is one, each page that may have been written since
 * the last call. A page's next write costs an exit, unless the visitor expects it. Then the page
 * stays writable, and the next call reports it again.
 */
void bw_slots_harvest(BwPageVisitor *visit, void *opaque);
