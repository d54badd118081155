#define ZSTD_STATIC_LINKING_ONLY

#include <xxhash.h>
#include <zstd.h>

#include "engine/format/packing.h"

/* The writer must keep up with the guest. Higher levels gain a few percent on 4 KiB pages. */
static const int levels[] = {
    [BW_THOROUGHLY] = 1, [BW_ONLY_MATCHES] = -1, [BW_MOSTLY_ENTROPY] = -30};
/* zstd's name for it has changed between versions. */
#define ENABLED 1

BwHash bw_hash(const void *data, size_t size)
{
    XXH128_canonical_t canonical;
    BwHash hash;

    XXH128_canonicalFromHash(&canonical, XXH3_128bits(data, size));
    memcpy(hash.bytes, canonical.digest, sizeof(hash.bytes));
    return hash;
}

static ZSTD_CCtx *new_context(BwPacking way)
{
    ZSTD_CCtx *context = ZSTD_createCCtx();

    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, levels[way]);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    if (way == BW_MOSTLY_ENTROPY) {
        ZSTD_CCtx_setParameter(context, ZSTD_c_literalCompressionMode, ENABLED);
    }
    return context;
}

GBytes *bw_pack_by(BwPacking way, const void *data, size_t size)
{
    static ZSTD_CCtx *contexts[G_N_ELEMENTS(levels)];
    size_t room = ZSTD_compressBound(size), packed;
    void *frame = g_malloc(room);

    contexts[way] = contexts[way] ?: new_context(way);
    packed = ZSTD_compress2(contexts[way], frame, room, data, size);
    g_assert(!ZSTD_isError(packed));
    return g_bytes_new_take(frame, packed);
}

GBytes *bw_pack(const void *data, size_t size)
{
    return bw_pack_by(BW_THOROUGHLY, data, size);
}

bool bw_claims_more(const void *frame, size_t size, size_t limit)
{
    unsigned long long unpacked = ZSTD_getFrameContentSize(frame, size);

    return unpacked > limit && unpacked < ZSTD_CONTENTSIZE_ERROR;
}

bool bw_unpack(const void *frame, size_t size, size_t limit, GByteArray *out)
{
    static ZSTD_DCtx *context;
    unsigned long long unpacked = ZSTD_getFrameContentSize(frame, size);
    size_t start = out->len;

    if (unpacked > limit) {
        return false;
    }
    if (!context) {
        context = ZSTD_createDCtx();
    }
    g_byte_array_set_size(out, start + unpacked);
    return ZSTD_decompressDCtx(context, out->data + start, unpacked, frame, size) == unpacked;
}
