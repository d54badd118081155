/* The calls that the patches make from QEMU's devices and timers. */
#pragma once

/* timer_wakeup.c. Returns whether the main loop will wake in time for its timers by itself. */
bool bw_on_new_deadline(void);

/* bus.c */
void bw_on_device_write(MemoryRegion *region, uint64_t offset, uint64_t size);

/* dma.c. A mapping of RAM is a copy, which goes back when it is unmapped. */
void *bw_dma_lend(void *host, uint64_t size);
void *bw_dma_take_back(void *buffer, uint64_t written);
/* For a device that writes through a pointer into RAM itself. */
void bw_dma_wrote(void *host, uint64_t size);
