#include "engine/format/mark.h"

/* The bits of EFLAGS that can be 0 or 1. Of the others, only bit 1 is set. */
#define VARIABLE_FLAGS 0x3f7fd5
#define FLAGS_BITS 22
#define GOLDEN_RATIO 0x9e3779b97f4a7c15

uint64_t bw_hash_word(uint64_t word, uint64_t position)
{
    __uint128_t product = (__uint128_t)(word ^ (position + 1) * GOLDEN_RATIO) * GOLDEN_RATIO;

    return product ^ product >> 64;
}

static bool looks_like_flags(uint32_t half)
{
    return (half & ~VARIABLE_FLAGS) == 2;
}

static uint32_t blur_half(uint32_t half)
{
    return looks_like_flags(half) ? half & ~BW_UNSURE_FLAGS : half;
}

uint64_t bw_blur(uint64_t word)
{
    return blur_half(word) | (uint64_t)blur_half(word >> 32) << 32;
}

static bool any_looks_like_flags(const void *chunk)
{
    uint32_t found = 0;

#pragma GCC unroll 16
    for (unsigned i = 0; i < 2 * BW_WORDS_IN_CHUNK; i++) {
        found |= -(uint32_t)looks_like_flags(bw_load32(chunk + 4 * i));
    }
    return found;
}

static BwChunkHash hash_chunk(const uint64_t *page, unsigned chunk)
{
    const unsigned first = chunk * BW_WORDS_IN_CHUNK;
    const uint64_t *words = page + first;
    BwChunkHash part = {0};

#pragma GCC unroll 32
    for (unsigned i = 0; i < BW_WORDS_IN_CHUNK; i++) {
        if (words[i]) {
            part.hash.exact += bw_hash_word(words[i], first + i);
        }
    }
    part.hash.blurred = part.hash.exact;
    if (!any_looks_like_flags(words)) {
        return part;
    }
    for (unsigned i = 0; i < BW_WORDS_IN_CHUNK; i++) {
        bool low = looks_like_flags(words[i]), high = looks_like_flags(words[i] >> 32);

        if (low || high) {
            part.hash.blurred +=
                bw_hash_word(bw_blur(words[i]), first + i) - bw_hash_word(words[i], first + i);
            part.like_flags |= (uint64_t)(low | high << 1) << 2 * i;
            part.flags_words += low + high;
        }
    }
    return part;
}

BwPageHash bw_hash_page(const uint64_t *page)
{
    BwPageHash hash = {0};

    for (unsigned chunk = 0; chunk < BW_CHUNKS_IN_PAGE; chunk++) {
        BwPageHash part = hash_chunk(page, chunk).hash;

        hash.exact += part.exact;
        hash.blurred += part.blurred;
    }
    return hash;
}

void bw_track_page(BwTrackedPage *tracked, const uint64_t *page)
{
    /* Most pages have not changed at all. */
    if (!memcmp(page, tracked->words, BW_PAGE_SIZE)) {
        return;
    }
    for (unsigned chunk = 0; chunk < BW_CHUNKS_IN_PAGE; chunk++) {
        const unsigned first = chunk * BW_WORDS_IN_CHUNK;
        BwChunkHash part, *old = &tracked->chunks[chunk];

        if (!memcmp(page + first, tracked->words + first, BW_WORDS_IN_CHUNK * 8)) {
            continue;
        }
        memcpy(tracked->words + first, page + first, BW_WORDS_IN_CHUNK * 8);
        part = hash_chunk(page, chunk);
        tracked->hash.exact += part.hash.exact - old->hash.exact;
        tracked->hash.blurred += part.hash.blurred - old->hash.blurred;
        tracked->flags_words += part.flags_words - old->flags_words;
        *old = part;
    }
}

void bw_mark_add_page(GByteArray *mark, uint64_t number, const BwTrackedPage *tracked)
{
    unsigned count = tracked->flags_words > BW_MOST_FLAGS_WORDS ? 0 : tracked->flags_words;
    BwMarkedPage marked = {number, tracked->hash, count};
    unsigned start = mark->len;
    uint8_t *next;

    g_byte_array_set_size(mark, start + sizeof(marked) + count * sizeof(BwFlagsWord));
    next = memcpy(mark->data + start, &marked, sizeof(marked)) + sizeof(marked);
    for (unsigned chunk = 0; next < mark->data + mark->len; chunk++) {
        for (uint64_t bits = tracked->chunks[chunk].like_flags; bits; bits &= bits - 1) {
            unsigned i = chunk * 64 + __builtin_ctzll(bits);
            BwFlagsWord word = i << FLAGS_BITS | bw_load32((char *)tracked->words + 4 * i);

            next = memcpy(next, &word, sizeof(word)) + sizeof(word);
        }
    }
}

unsigned bw_count_differing_words(const uint8_t *listed, unsigned count, const void *page)
{
    unsigned differing = 0;

    for (unsigned i = 0; i < count; i++) {
        BwFlagsWord word = bw_load32(listed + i * sizeof(word));
        uint32_t ours = bw_load32(page + 4 * (word >> FLAGS_BITS));

        differing += ours != word % (1 << FLAGS_BITS);
    }
    return differing;
}
