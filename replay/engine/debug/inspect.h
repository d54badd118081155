/* Sums up the stopped machine, so that two routes to one time can be compared. */
#pragma once

#include "engine/format/packing.h"

/* A hash of the CPU, the TLB model and all RAM. */
BwHash bw_inspect_digest(void);

/* Appends the address and the bytes of each page that is not all zeros. None is loaded into RAM. */
void bw_inspect_pages(uint64_t first, uint64_t count, GByteArray *out);

/* A linear page, and the lines of an interval's summary for it. */
typedef struct BwCodePage {
    uint64_t address, ran, stored;
} BwCodePage;

/* Appends each page that the interval ran at an address that RAM may have. */
void bw_inspect_code_pages(uint32_t interval, GByteArray *out);
