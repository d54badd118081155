/* Looks at the stopped machine, through the tables in memory and never through the TLB. */
#pragma once

#include "engine/log/packing.h"

/* Appends bytes to `out`, as far as they are mapped and are RAM or ROM. */
void bw_inspect_read(uint64_t address, uint64_t size, bool physical, GByteArray *out);

/* A hash of the CPU, the TLB model and all RAM. */
BwHash bw_inspect_digest(void);
