/* How blobs are compressed and pages are named in the file. Use each from one thread only. */
#pragma once

#include "engine/format/base.h"

typedef struct BwHash {
    uint8_t bytes[16];
} BwHash;

BwHash bw_hash(const void *data, size_t size);

/* One zstd frame, with its size and checksum. */
GBytes *bw_pack(const void *data, size_t size);

typedef enum BwPacking {
    BW_THOROUGHLY,
    /* For a few hundred bytes, which take less time than the tables of entropy coding do. */
    BW_ONLY_MATCHES,
    /* It looks for few matches. A full page then takes half of the time, and a tenth more room. */
    BW_MOSTLY_ENTROPY,
} BwPacking;

GBytes *bw_pack_by(BwPacking way, const void *data, size_t size);

/* Whether a frame's header is sound, and says that it holds more than `limit` bytes. */
bool bw_claims_more(const void *frame, size_t size, size_t limit);

/* Appends a frame's content to `out`. False if it is damaged or holds more than `limit` bytes. */
bool bw_unpack(const void *frame, size_t size, size_t limit, GByteArray *out);
