/* The call that the patches make before a device writes to RAM. */
#pragma once

void bw_dma_will_write(const void *host, uint64_t size);
