/*
 * The pages of RAM that have ever been written. The host backs RAM with huge pages only while
 * those lie close together, so that the memory in use follows what the guest touches.
 */
#pragma once

/* With `sees_writes_late`, any number of pages may be written before they are noted here. */
void bw_footprint_init(uint64_t ram_size, uint64_t free_bytes, bool sees_writes_late);

void bw_footprint_note(uint32_t page);
uint64_t bw_footprint_pages(void);
