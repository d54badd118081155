#include "engine/format/mark.h"

/* The bits of EFLAGS that can be 0 or 1. Of the others, only bit 1 is set. */
#define VARIABLE_FLAGS 0x3f7fd5
#define FLAGS_BITS 22
#define WORDS_IN_CHUNK 32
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

BwPageHash bw_hash_words(const uint64_t *page, unsigned first, unsigned count)
{
    BwPageHash hash = {0};

    for (unsigned i = first; i < first + count; i++) {
        if (page[i]) {
            hash.exact += bw_hash_word(page[i], i);
            hash.blurred += bw_hash_word(bw_blur(page[i]), i);
        }
    }
    return hash;
}

static void track_word(BwTrackedPage *tracked, const uint64_t *page, unsigned i)
{
    BwPageHash old = bw_hash_words(tracked->words, i, 1), new = bw_hash_words(page, i, 1);
    uint64_t *bits = &tracked->like_flags[i / 32];
    uint64_t pair = looks_like_flags(page[i]) | looks_like_flags(page[i] >> 32) << 1;

    tracked->hash.exact += new.exact - old.exact;
    tracked->hash.blurred += new.blurred - old.blurred;
    tracked->words[i] = page[i];
    *bits = (*bits & ~((uint64_t)3 << i % 32 * 2)) | pair << i % 32 * 2;
}

void bw_track_page(BwTrackedPage *tracked, const uint64_t *page)
{
    for (unsigned at = 0; at < G_N_ELEMENTS(tracked->words); at += WORDS_IN_CHUNK) {
        if (!memcmp(page + at, tracked->words + at, WORDS_IN_CHUNK * 8)) {
            continue;
        }
        for (unsigned i = at; i < at + WORDS_IN_CHUNK; i++) {
            if (page[i] != tracked->words[i]) {
                track_word(tracked, page, i);
            }
        }
    }
}

void bw_mark_add_page(GByteArray *mark, uint64_t number, const BwTrackedPage *tracked)
{
    BwMarkedPage marked = {number, tracked->hash, 0};
    BwFlagsWord listed[BW_PAGE_SIZE / 4];

    for (unsigned group = 0; group < G_N_ELEMENTS(tracked->like_flags); group++) {
        for (uint64_t bits = tracked->like_flags[group]; bits; bits &= bits - 1) {
            unsigned i = group * 64 + __builtin_ctzll(bits);

            listed[marked.flags_words++] =
                i << FLAGS_BITS | bw_load32((char *)tracked->words + 4 * i);
        }
    }
    if (marked.flags_words > BW_MOST_FLAGS_WORDS) {
        marked.flags_words = 0;
    }
    g_byte_array_append(mark, (uint8_t *)&marked, sizeof(marked));
    g_byte_array_append(mark, (uint8_t *)listed, marked.flags_words * sizeof(*listed));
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
