/* Which pages a stretch of the replay reads, writes or runs, whatever their A and D bits say. */
#pragma once

#define BW_NEVER UINT64_MAX

typedef struct BwTouch {
    uint64_t root, paging, page;
    /* The address of the leaf entry, at the first access. */
    uint64_t entry;
    /* The first times. */
    uint64_t accessed, written;
} BwTouch;

/* Replays from now up to a time, and appends a BwTouch for each 4 KiB page of each root. */
void bw_list_touches(uint64_t until, GByteArray *out);
