/* The call that the patches make from the cards that have only a framebuffer. */
#pragma once

/* `format` is pixman's. `pixels` is NULL while the card shows nothing, and `device` for ramfb. */
void bw_on_framebuffer(const DeviceState *device, void *pixels, uint32_t format, uint32_t width,
                       uint32_t height, uint32_t pitch);
