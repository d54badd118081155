/* The calls that the patches make about graphics cards. */
#pragma once

/* The CPU or a device is about to read or write a region that is not RAM. */
void bw_on_region_access(const MemoryRegion *region);

/* From the cards that have only a framebuffer. `format` is pixman's. `pixels` is NULL while the
 * card shows nothing, and `device` for ramfb. */
void bw_on_framebuffer(const DeviceState *device, void *pixels, uint32_t format, uint32_t width,
                       uint32_t height, uint32_t pitch);
