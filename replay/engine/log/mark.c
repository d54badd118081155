#include "engine/qemu.h"

#include "engine/log/mark.h"

/* The bits of EFLAGS that can be 0 or 1. Of the others, only bit 1 is set. */
#define VARIABLE_FLAGS 0x3f7fd5
#define FLAGS_BITS 22
#define WORDS_IN_CHUNK 32
#define GOLDEN_RATIO 0x9e3779b97f4a7c15

static uint64_t mix(uint64_t word, uint64_t position)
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
            hash.exact += mix(page[i], i);
            hash.blurred += mix(bw_blur(page[i]), i);
        }
    }
    return hash;
}

static void track_word(BwTrackedPage *tracked, const uint64_t *page, unsigned i)
{
    BwPageHash old = bw_hash_words(tracked->words, i, 1), new = bw_hash_words(page, i, 1);
    unsigned long *bits = &tracked->like_flags[BIT_WORD(2 * i)];

    tracked->hash.exact += new.exact - old.exact;
    tracked->hash.blurred += new.blurred - old.blurred;
    tracked->words[i] = page[i];
    *bits = deposit64(*bits, 2 * i % BITS_PER_LONG, 2,
                      looks_like_flags(page[i]) | looks_like_flags(page[i] >> 32) << 1);
}

void bw_track_page(BwTrackedPage *tracked, const uint64_t *page)
{
    for (unsigned at = 0; at < ARRAY_SIZE(tracked->words); at += WORDS_IN_CHUNK) {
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
    const unsigned all = BW_PAGE_SIZE / 4;
    BwMarkedPage marked = {number, tracked->hash, 0};
    BwFlagsWord listed[BW_PAGE_SIZE / 4];

    for (unsigned i = 0; (i = find_next_bit(tracked->like_flags, all, i)) < all; i++) {
        listed[marked.flags_words++] = i << FLAGS_BITS | ldl_he_p((char *)tracked->words + 4 * i);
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
        BwFlagsWord word = ldl_he_p(listed + i * sizeof(word));
        uint32_t ours = ldl_he_p(page + 4 * (word >> FLAGS_BITS));

        differing += ours != extract32(word, 0, FLAGS_BITS);
    }
    return differing;
}

uint64_t bw_vector_hash(void)
{
    uint64_t hash = 0;

    for (unsigned i = 0; i < 64; i++) {
        hash += mix(bw_env->xmm_regs[i / 4].ZMM_Q(i % 4), i);
    }
    for (unsigned i = 0; i < 8; i++) {
        if (!bw_env->fptags[i]) {
            hash += mix(bw_env->fpregs[i].d.low, 64 + i) + mix(bw_env->fpregs[i].d.high, 72 + i);
        }
    }
    return hash;
}
