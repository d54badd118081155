/*
 * For a device that draws into its own RAM one pixel at a time. Neighbouring pixels are joined, so
 * that a line is one event. The patches call these.
 */
#pragma once

void bw_blit_drew(MemoryRegion *memory, uint64_t offset, unsigned size);
/* Marks the rest as dirty, which logs it. False in a plain emulator, where the device must. */
bool bw_blit_finish(MemoryRegion *memory);
