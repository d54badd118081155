/*
 * Physical memory as the CPU sees it: whole pages of RAM and ROM, and MMIO everywhere else. The
 * recorder's CPU uses this view too, not the board's, so that it is the same one as in a replay.
 */
#pragma once

typedef enum BwMapKind {
    BW_ROM,
    BW_RAM,
    /* The CPU loads from it as from ROM, and its stores are commands to the device. */
    BW_FLASH,
    /* Flash that has been given a command. To the CPU it is MMIO, and only a debugger reads it. */
    BW_BUSY_FLASH,
} BwMapKind;

/* A map is an array of these, by address. This is also its form in the file. */
typedef struct BwMapRange {
    uint64_t address;
    uint64_t size;
    /* Into RAM: see ram.h. */
    uint64_t offset;
    uint64_t kind;
} BwMapRange;

/* Sets the map that takes effect when the current step ends. False if it is malformed. */
bool bw_map_stage(GBytes *map);
void bw_map_commit(void);

/* The map staged last. The caller does not own it. */
GBytes *bw_map_latest(void);

/* The map in effect. */
const BwMapRange *bw_map_ranges(size_t *count);
/* The largest range of RAM, and the search for an address outside it. */
extern const BwMapRange *bw_main_memory;
const BwMapRange *bw_map_search(uint64_t paddr);

/* NULL where the CPU's loads go to a device. */
static inline const BwMapRange *bw_map_find(uint64_t paddr)
{
    return likely(paddr - bw_main_memory->address < bw_main_memory->size) ? bw_main_memory
                                                                          : bw_map_search(paddr);
}

bool bw_map_is_flash(uint64_t paddr);

/* Whether an address is main memory, which has one RAM offset at all times. It needs a map. */
bool bw_map_is_fixed(uint64_t paddr, uint64_t *offset);

/* The reverse: whether a RAM offset is main memory, and its address if so. */
bool bw_map_fixed_address(uint64_t offset, uint64_t *paddr);

/* The byte at a physical address, valid to the end of its page. NULL for MMIO. */
uint8_t *bw_map_host(uint64_t paddr);
/* The same for an address in the map, whose page is about to be written. */
uint8_t *bw_map_host_for_write(uint64_t paddr);

/* The same for a debugger, which sees the content of busy flash too. */
const uint8_t *bw_map_content(uint64_t paddr);

/* The RAM offset of an address that is not MMIO. */
static inline uint64_t bw_map_offset(uint64_t paddr)
{
    const BwMapRange *range = bw_map_find(paddr);

    return range->offset + (paddr - range->address);
}
