/*
 * What a file needs to start or to end at a time between two checkpoints. Each function appends
 * parts to `out`, every one after its size in 64 bits.
 */
#pragma once

/*
 * The packed CPU, TLB and memory map as they are now, and the 32-bit numbers of the pages that may
 * differ from the checkpoint before.
 */
void bw_cut_checkpoint(GByteArray *out);

/* A page's hash and its packed content. Both are empty for zeros. */
void bw_cut_page(uint32_t page, GByteArray *out);

/* For a span within one interval: how many events it has, in 64 bits, and their packed log. */
void bw_cut_log(uint64_t start, uint64_t end, GByteArray *out);
