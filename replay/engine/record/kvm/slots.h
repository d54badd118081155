/* The running CPU's memory slots, which mirror the memory map, and the pages that it writes. */
#pragma once

/* Before each KVM_RUN: follows the map that was staged last, and gives the module room to save
 * pages. */
void bw_slots_prepare_to_run(void);

/* Returns whether the page is likely to be written again soon. */
typedef bool BwPageVisitor(uint64_t page, void *opaque);

/*
 * Reports to ram.h, and to the visitor if there is one, each page that may have been written since
 * the last call. A page's next write costs an exit, unless the visitor expects it. Then the page
 * stays writable, and the next call reports it again.
 */
void bw_slots_harvest(BwPageVisitor *visit, void *opaque);

/*
 * A checkpoint is due. Unless a mark has just harvested the pages, this has them found and
 * protected while the guest runs on, and returns false until that is done.
 */
bool bw_slots_scan_ahead(void);

/* Whether the module can save a page for a checkpoint before the guest writes to it. */
bool bw_slots_can_save_pages(void);
