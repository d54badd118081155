/*
 * The calls that the patches make from QEMU so that each store to RAM leaves a mark. The marks lie
 * in a shadow of RAM, one for each byte. memory/store_marks.h has the rest.
 */
#pragma once

/* Generated code reads this. */
typedef struct BwStoreMarks {
    /* From a byte of RAM to its mark. While it is 0, code is translated without marks. */
    uintptr_t distance;
    /* The mark, in each of these bytes. */
    uint64_t mark;
} BwStoreMarks;

extern BwStoreMarks bw_store_marks;

/* A store that does not take generated code's fast path. */
static inline void bw_mark_store(void *host, size_t size)
{
    if (unlikely(bw_store_marks.mark)) {
        memset((uint8_t *)host + bw_store_marks.distance, (uint8_t)bw_store_marks.mark, size);
    }
}

/* While there is a mark: the soft TLB gets an entry with these rights. */
void bw_on_mapping(uint64_t vaddr, uint64_t paddr, int rights);
