/* Decodes page tables for the whole engine. Nothing here sets a bit or touches the TLB. */
#pragma once

#define BW_MOST_LEVELS 5

/* The numbers are part of the file format. */
typedef enum BwPaging {
    BW_PAGING_OFF,
    BW_PAGING_32,
    BW_PAGING_32_PSE,
    BW_PAGING_PAE,
    BW_PAGING_4_LEVEL,
    BW_PAGING_5_LEVEL,
} BwPaging;

typedef struct BwRoot {
    uint64_t table;
    BwPaging paging;
} BwRoot;

typedef struct BwEntry {
    uint64_t address;
    uint64_t value;
    uint64_t level;
} BwEntry;

typedef struct BwWalk {
    enum { BW_MAPPED, BW_NOT_PRESENT, BW_RESERVED_BIT, BW_NOT_CANONICAL } outcome;
    /* From the root down to the leaf, or to the entry that ended the walk. */
    BwEntry entries[BW_MOST_LEVELS];
    unsigned count;
    unsigned page_bits;
} BwWalk;

/* Linear addresses that bypass paging. Only a copy of the machine has any: see debug/copy.h. */
typedef struct BwWindow {
    uint64_t vaddr, size, paddr;
} BwWindow;

extern BwWindow bw_window;

static inline bool bw_through_window(uint64_t vaddr, uint64_t *paddr)
{
    if (likely(vaddr - bw_window.vaddr >= bw_window.size)) {
        return false;
    }
    *paddr = vaddr - bw_window.vaddr + bw_window.paddr;
    return true;
}

BwRoot bw_current_root(void);
unsigned bw_top_level(BwPaging paging);
unsigned bw_entry_size(BwPaging paging);
unsigned bw_entry_count(BwPaging paging, unsigned level);
/* In bytes. */
unsigned bw_table_size(BwPaging paging, unsigned level);
/* The table that this value of CR3 points to. */
uint64_t bw_root_address(BwPaging paging, uint64_t cr3);
/* The level of the entries that map pages of 2^page_bits bytes. */
unsigned bw_leaf_level(BwPaging paging, unsigned page_bits);

/* The number of address bits that one entry of this level spans. */
unsigned bw_span_bits(BwPaging paging, unsigned level);

/* An entry outside RAM reads as 0. */
uint64_t bw_read_entry(BwPaging paging, uint64_t address);

/* Whether an entry leads to a table of the next level. If so, `*table` is its address. */
bool bw_points_to_table(BwPaging paging, unsigned level, uint64_t value, uint64_t *table);
/* Whether two values of a leaf agree in presence, page size and frame. */
bool bw_leaves_map_alike(uint64_t one, uint64_t other, unsigned page_bits);

/* Where a leaf sends an address. */
uint64_t bw_leaf_target(uint64_t value, unsigned page_bits, uint64_t vaddr);

/* Paging must be on in `root`. Without `nx_allowed`, NX is a reserved bit. */
BwWalk bw_walk(BwRoot root, uint64_t vaddr, bool nx_allowed);

/* The rest of a walk, from a table of this level. */
BwWalk bw_walk_from(BwPaging paging, uint64_t table, unsigned level, uint64_t vaddr,
                    bool nx_allowed);

/* Translates through the tables in memory now. False if the address is not mapped. */
bool bw_translate(uint64_t vaddr, uint64_t *paddr);

/* The same through the tables of any root. */
bool bw_translate_in(BwRoot root, uint64_t vaddr, uint64_t *paddr);

/* Appends bytes to `out`, as far as they are mapped and are RAM or ROM. */
void bw_read_memory(uint64_t address, uint64_t size, bool physical, GByteArray *out);
