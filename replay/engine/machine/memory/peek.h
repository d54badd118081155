/* Looks at physical memory as a debugger does: video memory too, and with no effect. */
#pragma once

/*
 * One byte of video memory has several physical addresses, and one address leads to several bytes
 * in the course of time. So this plus a RAM offset, which is no CPU's address, names the byte.
 */
#define BW_BY_OFFSET ((uint64_t)1 << 62)

/* Appends bytes of one page, up to the first that is not there. Returns whether it has them all. */
bool bw_peek_physical(uint64_t paddr, size_t size, GByteArray *out);

/* In the form above: the byte that a read of an address takes, and all that it stands for. */
typedef struct BwVideoPlace {
    uint64_t read, first, size;
} BwVideoPlace;

/* Appends one for each address, up to the first that does not lead to video memory. */
void bw_list_video_places(uint64_t paddr, uint64_t size, GByteArray *out);
