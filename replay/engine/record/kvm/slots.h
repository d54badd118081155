/* KVM's memory slots, which mirror the memory map, and the pages that the guest writes in them. */
#pragma once

/* Makes the slots those of the map that was staged last. */
void bw_slots_sync_with_map(void);

/* Reports to ram.h the pages written since the last call, and adds them to `bw_slots_written`. */
void bw_slots_harvest(void);

/* A set of page numbers, which its user empties. */
GHashTable *bw_slots_written(void);
