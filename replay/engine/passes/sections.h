/* Parts of a reply whose sizes vary. Each follows its size in 64 bits. */
#pragma once

void bw_add_section(GByteArray *out, const void *data, uint64_t size);
void bw_add_packed_section(GByteArray *out, const void *data, size_t size);
