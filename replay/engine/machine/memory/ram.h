/*
 * All of the machine's RAM and ROM, whether mapped or not, as one range of offsets. The offsets
 * are QEMU's ram_addr_t in the recorder, and name the same bytes in a replay.
 */
#pragma once

void bw_ram_init(uint64_t size);
uint64_t bw_ram_size(void);

/* QEMU starts each block of RAM at a multiple of this. */
#define BW_RAM_CHUNK_BITS 18
/* The host's address of each such chunk, or NULL, and their number. */
extern uint8_t **bw_ram_chunks;
extern uint64_t bw_ram_chunk_count;

static inline uint8_t *bw_ram_host(uint64_t offset)
{
    uint64_t chunk = offset >> BW_RAM_CHUNK_BITS;

    return likely(chunk < bw_ram_chunk_count && bw_ram_chunks[chunk])
               ? bw_ram_chunks[chunk] + extract64(offset, 0, BW_RAM_CHUNK_BITS)
               : qemu_map_ram_ptr(NULL, offset);
}

/* The numbers of the pages written since the last bw_ram_forget_writes, as uint32_t. */
const GArray *bw_ram_written(void);
bool bw_ram_is_written(uint32_t page);
void bw_ram_forget_writes(void);

/* It is called before a page that is not among those changes, unless it is NULL. */
extern void (*bw_ram_before_first_write)(uint32_t page);

/* Call this right before a write to a replay's RAM that is no store of the CPU's. */
void bw_ram_will_change(uint64_t offset);
/* Accounts for a write that was no store of the CPU's. */
void bw_ram_changed(uint64_t offset, uint64_t size);

/* Whether code was translated from the page at this offset. */
bool bw_ram_has_code(uint64_t offset);
