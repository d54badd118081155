/* Passes the CPU's accesses to physical addresses that are not RAM on to the driver. */
#pragma once

extern const MemoryRegionOps bw_mmio_ops;

/* Call when time jumps. */
void bw_mmio_forget_fetches(void);
