/*
 * The index of written bytes: for a stretch of time, the runs of bytes that were written in each
 * page, and those that ran as code. db-schema/README.md describes its keys and its blobs.
 */
#pragma once

#include "engine/format/base.h"

/* What a key's page number means. The numbers are part of the file format. */
typedef enum BwKeySpace {
    BW_KEY_PHYSICAL,
    BW_KEY_VIRTUAL,
    /* Physical again, with only the writes from outside the CPU: the MMU's, DMA and patches. */
    BW_KEY_OUTSIDE,
    /* A RAM offset, for the writes through an address that is not main memory. */
    BW_KEY_OFFSET,
    /* Two pages, onto which the writes from outside are folded: see below. */
    BW_KEY_FOLDED,
    /* Linear, and not written but run. These keys have blobs of their own. */
    BW_KEY_CODE,
    BW_KEY_SPACES,
} BwKeySpace;

#define BW_KEY(space, address) ((uint64_t)(space) << 56 | (uint64_t)(address) >> BW_PAGE_BITS)
#define BW_FIRST_CODE_KEY BW_KEY(BW_KEY_CODE, 0)
#define BW_END_OF_KEYS BW_KEY(BW_KEY_SPACES, 0)
/* All writes from outside, and those of them whose virtual addresses are not known. */
#define BW_KEY_ALL_OUTSIDE BW_KEY(BW_KEY_FOLDED, 0)
#define BW_KEY_UNPLACED (BW_KEY_ALL_OUTSIDE + 1)

/* Those of 16 intervals can be numbered in one byte. */
#define BW_SLICES 15

/* The length of each but the last slice of an interval. Slices count from 1. */
static inline uint64_t bw_slice_steps(uint64_t interval_steps)
{
    return MAX((interval_steps + BW_SLICES - 1) / BW_SLICES, 4096);
}

/* What the blobs of one call to bw_writes_encode cover: some times, and some keys. */
typedef struct BwWritesScope {
    uint64_t since, until, first_key, end_key;
} BwWritesScope;

/* A page's runs within a BwWrites. */
typedef struct BwRuns {
    uint32_t first, count;
} BwRuns;

typedef struct BwWrites BwWrites;

BwWrites *bw_writes_new(void);
void bw_writes_free(BwWrites *writes);

/*
 * `marks` has a number for each byte of a page: the last slice that wrote it, or 0. A run also ends
 * where that changes, unless a blob would have no room for so many.
 */
BwRuns bw_writes_scan(BwWrites *writes, const uint8_t *marks);

/* Raises each of some marks to at least this. */
void bw_raise_marks(uint8_t *marks, unsigned size, uint8_t least);

/* A key may get any number of runs, and runs may be given to any number of keys. */
void bw_writes_add(BwWrites *writes, uint64_t key, BwRuns runs);

/*
 * Adds what a blob has within the scope's keys. Its slices come after so many others, or with -1
 * become 0, which says nothing of the time. False if it is damaged.
 */
bool bw_writes_decode(BwWrites *writes, const BwWritesScope *scope, int earlier_slices,
                      const void *blob, size_t size);

/* Appends blobs that tile the scope's keys. Each follows its first key and its size, in 64 bits. */
void bw_writes_encode(BwWrites *writes, const BwWritesScope *scope, GByteArray *out);
