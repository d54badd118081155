/* zstd and XXH3 for the table `disks`, since Python has neither. Each maps sections to sections. */
#pragma once

typedef enum BwBlobWork { BW_BLOB_PACK, BW_BLOB_UNPACK, BW_BLOB_HASH } BwBlobWork;

void bw_convert_blobs(uint64_t work, const uint8_t *sections, size_t size, GByteArray *out);
