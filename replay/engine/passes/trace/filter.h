/* Which accesses a trace is about. */
#pragma once

/* The numbers are those of the protocol. */
typedef enum BwAccess { BW_ACCESS_READ, BW_ACCESS_WRITE, BW_ACCESS_FETCH } BwAccess;
typedef enum BwActor { BW_ACTOR_CPU, BW_ACTOR_MMU, BW_ACTOR_DMA, BW_ACTOR_PATCH } BwActor;

typedef struct BwByteRange {
    uint64_t first, last;
} BwByteRange;

/*
 * In a request, the values of CR3 follow this, and then the BwByteRange. None of either means any.
 */
typedef struct BwFilter {
    /* A bit for each BwAccess, and for each BwActor. */
    uint64_t accesses, actors;
    /* A bit for each CPU. None means any. */
    uint64_t cpus;
    /* Whether the ranges are of physical addresses. */
    uint64_t physical;
    uint64_t root_count, range_count;
} BwFilter;

extern BwFilter bw_filter;

void bw_filter_set(const uint8_t *record, size_t size);

/* Holds every virtual address at which a wanted access can start. */
BwByteRange bw_filter_hull(void);

/* Whether these bytes are wanted of the running CPU, in its address space. */
bool bw_filter_passes(uint64_t vaddr, uint64_t paddr, unsigned size);

/* False only if the leg at this time is sure to hold no wanted access. It needs a memory map. */
bool bw_filter_may_pass_in_leg(uint64_t time);
