#include "engine/qemu.h"

#include "engine/machine/hooks.h"
#include "engine/record/devices/initial_pages.h"

/* The bits of an entry in /proc/self/pagemap for a page in memory, and for one in swap. */
#define WAS_TOUCHED (BIT_ULL(63) | BIT_ULL(62))
#define BATCH 4096

/* To read a page costs a fault, so the host is asked first. Only private memory starts blank. */
void bw_note_initial_pages(const RAMBlock *block)
{
    bool starts_blank = block->fd < 0 && !(block->flags & (RAM_SHARED | RAM_PREALLOC));
    int map = starts_blank ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
    uint64_t count = block->used_length >> BW_PAGE_BITS, entries[BATCH];

    for (uint64_t page = 0; page < count; page++) {
        const uint8_t *host = block->host + page * BW_PAGE_SIZE;
        off_t place = (uintptr_t)host / BW_PAGE_SIZE * sizeof(*entries);

        if (page % BATCH == 0 && pread(map, entries, sizeof(entries), place) != sizeof(entries)) {
            memset(entries, 0xff, sizeof(entries));
        }
        if (entries[page % BATCH] & WAS_TOUCHED && !buffer_is_zero(host, BW_PAGE_SIZE)) {
            bw_on_first_write(block->offset + page * BW_PAGE_SIZE);
        }
    }
    if (map >= 0) {
        close(map);
    }
}
