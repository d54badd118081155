#include "engine/format/contents.h"
#include "engine/format/packing.h"

#define WORDS (BW_PAGE_SIZE / 8)
/* It has a bit for each word that is not zero. */
#define BITMAP_SIZE (WORDS / 8)
/* With more, a page packs better as it is, since zstd finds its patterns. */
#define MOST_SPARSE_BYTES 1000
#define EACH_BYTE(value) ((uint64_t)0x0101010101010101 * (value))

/* Clears the lowest bit that is set, and returns its number. */
static unsigned take_bit(uint64_t *bits)
{
    unsigned number = __builtin_ctzll(*bits);

    *bits &= *bits - 1;
    return number;
}

/* Bit N tells whether byte N is not zero. */
static uint8_t mask_of(uint64_t word)
{
    uint64_t tops = ((word & EACH_BYTE(0x7f)) + EACH_BYTE(0x7f)) | word;

    return (tops >> 7 & EACH_BYTE(1)) * 0x0102040810204080 >> 56;
}

/* Returns the size of the sparse form, or 0 if the page has too many bytes for that. */
static size_t make_sparse(const uint8_t *page, uint8_t *sparse)
{
    uint8_t bytes[MOST_SPARSE_BYTES + 8], *mask = sparse + BITMAP_SIZE;
    size_t count = 0;

    for (unsigned first = 0; first < WORDS; first += 64) {
        uint64_t words = 0;

        for (unsigned i = 0; i < 64; i++) {
            words |= (uint64_t)(bw_load64(page + 8 * (first + i)) != 0) << i;
        }
        memcpy(sparse + first / 8, &words, sizeof(words));
        while (words) {
            const uint8_t *word = page + 8 * (first + take_bit(&words));

            for (uint64_t left = *mask++ = mask_of(bw_load64(word)); left;) {
                bytes[count++] = word[take_bit(&left)];
            }
            if (count > MOST_SPARSE_BYTES) {
                return 0;
            }
        }
    }
    memcpy(mask, bytes, count);
    return mask + count - sparse;
}

GBytes *bw_content_pack(const uint8_t *page, bool in_haste)
{
    uint8_t sparse[BITMAP_SIZE + WORDS + MOST_SPARSE_BYTES];
    size_t size = make_sparse(page, sparse);

    if (size) {
        return bw_pack_by(BW_ONLY_MATCHES, sparse, size);
    }
    return bw_pack_by(in_haste ? BW_MOSTLY_ENTROPY : BW_THOROUGHLY, page, BW_PAGE_SIZE);
}

static bool apply_sparse(const uint8_t *sparse, size_t size, uint8_t *page)
{
    size_t mask = BITMAP_SIZE, at = BITMAP_SIZE;

    if (size < BITMAP_SIZE) {
        return false;
    }
    for (unsigned first = 0; first < WORDS; first += 64) {
        at += __builtin_popcountll(bw_load64(sparse + first / 8));
    }
    for (unsigned first = 0; first < WORDS && at <= size; first += 64) {
        for (uint64_t words = bw_load64(sparse + first / 8); words;) {
            uint8_t *word = page + 8 * (first + take_bit(&words));

            for (uint64_t left = sparse[mask++]; left;) {
                if (at == size) {
                    return false;
                }
                word[take_bit(&left)] ^= sparse[at++];
            }
        }
    }
    return at == size;
}

static void apply_whole(const uint8_t *restrict data, uint8_t *restrict page)
{
    for (unsigned at = 0; at < BW_PAGE_SIZE; at++) {
        page[at] ^= data[at];
    }
}

bool bw_content_apply(const void *frame, size_t size, uint8_t *page)
{
    static GByteArray *data;

    data = data ? g_byte_array_set_size(data, 0) : g_byte_array_new();
    if (!bw_unpack(frame, size, BW_PAGE_SIZE, data)) {
        return false;
    }
    if (data->len < BW_PAGE_SIZE) {
        return apply_sparse(data->data, data->len, page);
    }
    apply_whole(data->data, page);
    return true;
}
