#include "engine/qemu.h"

#include <zstd.h>

#include "engine/passes/trace/parquet_chunk.h"

/*
 * All values are packed to whole bytes. That is quicker than packing bits, and it lets zstd find
 * the accesses that a loop repeats. zstd is most of the cost even at this level.
 */
#define ZSTD_LEVEL (-1)

/* The numbers of parquet.thrift, and the types of Thrift's compact protocol. */
enum { DATA_PAGE = 0, DICTIONARY_PAGE = 2 };
typedef enum { PLAIN = 0, RLE = 3, DELTA_BINARY_PACKED = 5, RLE_DICTIONARY = 8 } Encoding;
enum { THRIFT_STOP = 0, THRIFT_I32 = 5, THRIFT_STRUCT = 12 };

#define DELTAS_IN_BLOCK 128
#define MINIBLOCKS 4
#define FIRST_SLOT_BITS 10

typedef struct Slot {
    uint64_t value;
    /* One more than its place in the dictionary, or 0 if the slot is free. */
    uint32_t rank;
} Slot;

struct BwChunk {
    GByteArray *pages;
    uint64_t unpacked;
    /* In the plain encoding. */
    GByteArray *dictionary;
    uint32_t entries;
    /* Finds a value in a dictionary that the chunk makes itself. */
    Slot *slots;
    unsigned slot_bits;
};

/* The page that is being encoded. A row takes at most 8 bytes, and a share of headers and levels.
 */
static uint8_t page[9 * BW_PAGE_ROWS];

BwChunk *bw_chunk_new(void)
{
    BwChunk *chunk = g_new0(BwChunk, 1);

    chunk->pages = g_byte_array_new();
    chunk->dictionary = g_byte_array_new();
    return chunk;
}

void bw_chunk_free(BwChunk *chunk)
{
    g_byte_array_unref(chunk->pages);
    g_byte_array_unref(chunk->dictionary);
    g_free(chunk->slots);
    g_free(chunk);
}

/* Each put_ function returns the end of what it has written. */

static uint8_t *put_number(uint8_t *at, uint64_t number)
{
    for (; number >= 0x80; number >>= 7) {
        *at++ = number | 0x80;
    }
    *at = number;
    return at + 1;
}

static uint64_t zigzag(uint64_t number)
{
    return number << 1 ^ -(number >> 63);
}

/* The field whose number is one more than the last one's. */
static uint8_t *put_field(uint8_t *at, uint32_t value)
{
    *at = 1 << 4 | THRIFT_I32;
    return put_number(at + 1, zigzag(value));
}

static uint8_t *put_page_header(uint8_t *at, int type, Encoding encoding, size_t count, size_t size,
                                size_t stored)
{
    at = put_field(put_field(put_field(at, type), size), stored);
    /* Field 5 describes a data page, and field 7 a dictionary page. */
    *at = (type == DATA_PAGE ? 2 : 4) << 4 | THRIFT_STRUCT;
    at = put_field(put_field(at + 1, count), encoding);
    if (type == DATA_PAGE) {
        at = put_field(put_field(at, RLE), RLE);
    }
    *at++ = THRIFT_STOP;
    *at++ = THRIFT_STOP;
    return at;
}

/* Returns the size that the page and its header would have without compression. */
static size_t append_page(GByteArray *out, int type, Encoding encoding, size_t count,
                          const void *body, size_t size)
{
    static ZSTD_CCtx *context;
    uint8_t header[64];
    size_t start = out->len, room = ZSTD_compressBound(size), stored, header_size;
    uint8_t *frame;

    context = context ?: ZSTD_createCCtx();
    g_byte_array_set_size(out, start + sizeof(header) + room);
    frame = out->data + start + sizeof(header);
    stored = ZSTD_compressCCtx(context, frame, room, body, size, ZSTD_LEVEL);
    g_assert(!ZSTD_isError(stored));
    header_size = put_page_header(header, type, encoding, count, size, stored) - header;
    memcpy(out->data + start, header, header_size);
    memmove(out->data + start + header_size, frame, stored);
    g_byte_array_set_size(out, start + header_size + stored);
    return header_size + size;
}

static void add_page(BwChunk *chunk, Encoding encoding, size_t count, const uint8_t *end)
{
    chunk->unpacked += append_page(chunk->pages, DATA_PAGE, encoding, count, page, end - page);
}

void bw_chunk_add_plain(BwChunk *chunk, const uint64_t *values, size_t count)
{
    chunk->unpacked += append_page(chunk->pages, DATA_PAGE, PLAIN, count, values, 8 * count);
}

/*
 * The DELTAS_IN_BLOCK values after `before`. A block states a number that is added to each of its
 * deltas. That depends only on their width here, so equal deltas are equal bytes in all blocks.
 */
static uint8_t *put_block(uint8_t *at, const uint64_t *before, size_t count)
{
    uint64_t first = before[1] - before[0], bits = 0, differing = 0, least = first;
    unsigned width = 0;

    for (size_t i = 0; i < DELTAS_IN_BLOCK; i++) {
        uint64_t delta = before[i + 1] - before[i];

        bits |= zigzag(delta);
        differing |= delta ^ first;
    }
    if (differing) {
        width = DIV_ROUND_UP(64 - clz64(bits), 8);
        least = width == 8 ? 0 : -BIT_ULL(8 * width - 1);
    }
    at = put_number(at, zigzag(least));
    memset(at, 8 * width, MINIBLOCKS);
    at += MINIBLOCKS;
    for (size_t i = 0; width && i < DELTAS_IN_BLOCK; i++) {
        stq_le_p(at + i * width, before[i + 1] - before[i] - least);
    }
    /* A miniblock that has no value is left out. */
    return at + width * ROUND_UP(count, DELTAS_IN_BLOCK / MINIBLOCKS);
}

static uint8_t *put_deltas(uint8_t *at, const uint64_t *values, size_t count)
{
    size_t done = 1;

    at = put_number(put_number(at, DELTAS_IN_BLOCK), MINIBLOCKS);
    at = put_number(put_number(at, count), count ? zigzag(values[0]) : 0);
    for (; done + DELTAS_IN_BLOCK <= count; done += DELTAS_IN_BLOCK) {
        at = put_block(at, &values[done - 1], DELTAS_IN_BLOCK);
    }
    if (done < count) {
        uint64_t padded[1 + DELTAS_IN_BLOCK];

        for (size_t i = 0; i < ARRAY_SIZE(padded); i++) {
            padded[i] = values[MIN(done - 1 + i, count - 1)];
        }
        at = put_block(at, padded, count - done);
    }
    return at;
}

void bw_chunk_add_deltas(BwChunk *chunk, const uint64_t *values, size_t count)
{
    add_page(chunk, DELTA_BINARY_PACKED, count, put_deltas(page, values, count));
}

/* Levels and indexes come in runs. One value of whole bytes follows this header. */
static uint8_t *put_repeated_run(uint8_t *at, size_t count)
{
    return put_number(at, count << 1);
}

/* The values follow this one, and are filled up to a multiple of eight. */
static uint8_t *put_packed_run(uint8_t *at, size_t count)
{
    return put_number(at, DIV_ROUND_UP(count, 8) << 1 | 1);
}

static bool are_all_equal(const void *values, size_t count, size_t width)
{
    return !memcmp(values, (const uint8_t *)values + width, (count - 1) * width);
}

void bw_chunk_add_optional_deltas(BwChunk *chunk, uint64_t *values, const uint8_t *is_null,
                                  size_t count)
{
    uint8_t *levels = page + sizeof(uint32_t), *at;
    size_t present = 0;

    if (are_all_equal(is_null, count, 1)) {
        at = put_repeated_run(levels, count);
        *at++ = !is_null[0];
        present = is_null[0] ? 0 : count;
    } else {
        at = put_packed_run(levels, count);
        memset(at, 0, DIV_ROUND_UP(count, 8));
        for (size_t i = 0; i < count; i++) {
            at[i / 8] |= !is_null[i] << i % 8;
            values[present] = values[i];
            present += !is_null[i];
        }
        at += DIV_ROUND_UP(count, 8);
    }
    stl_le_p(page, at - levels);
    add_page(chunk, DELTA_BINARY_PACKED, count, put_deltas(at, values, present));
}

/* Starts a page of indexes, each of `width` bytes. */
static uint8_t *put_index_width(unsigned width)
{
    page[0] = 8 * width;
    return page + 1;
}

static void add_one_index(BwChunk *chunk, uint32_t index, unsigned width, size_t count)
{
    uint8_t *at = put_repeated_run(put_index_width(width), count);

    stl_le_p(at, index);
    add_page(chunk, RLE_DICTIONARY, count, at + width);
}

static void add_packed_indexes(BwChunk *chunk, uint8_t *first, unsigned width, size_t count)
{
    memset(first + count * width, 0, 8 * width);
    add_page(chunk, RLE_DICTIONARY, count, first + ROUND_UP(count, 8) * width);
}

void bw_chunk_add_indexes(BwChunk *chunk, const uint8_t *indexes, size_t count)
{
    if (are_all_equal(indexes, count, 1)) {
        add_one_index(chunk, indexes[0], 1, count);
    } else {
        uint8_t *first = put_packed_run(put_index_width(1), count);

        add_packed_indexes(chunk, memcpy(first, indexes, count), 1, count);
    }
}

/* The slot that holds the value, or the free one where it would go. */
static inline Slot *slot_for(const BwChunk *chunk, uint64_t value)
{
    size_t at = value * 0x9e3779b97f4a7c15 >> (64 - chunk->slot_bits);

    while (chunk->slots[at].value != value && chunk->slots[at].rank) {
        at = (at + 1) & (BIT_ULL(chunk->slot_bits) - 1);
    }
    return &chunk->slots[at];
}

static void grow_slots(BwChunk *chunk)
{
    g_free(chunk->slots);
    chunk->slot_bits = MAX(chunk->slot_bits + 1, FIRST_SLOT_BITS);
    chunk->slots = g_new0(Slot, BIT_ULL(chunk->slot_bits));
    for (uint32_t i = 0; i < chunk->entries; i++) {
        uint64_t value = ldq_le_p(chunk->dictionary->data + 8 * i);

        *slot_for(chunk, value) = (Slot){value, i + 1};
    }
}

static __attribute__((noinline)) uint32_t add_entry(BwChunk *chunk, uint64_t value)
{
    g_byte_array_append(chunk->dictionary, (const uint8_t *)&value, sizeof(value));
    *slot_for(chunk, value) = (Slot){value, ++chunk->entries};
    if (chunk->entries > BIT_ULL(chunk->slot_bits) / 4) {
        grow_slots(chunk);
    }
    return chunk->entries;
}

static inline uint32_t index_of(BwChunk *chunk, uint64_t value)
{
    return (slot_for(chunk, value)->rank ?: add_entry(chunk, value)) - 1;
}

static unsigned index_width(const BwChunk *chunk)
{
    return DIV_ROUND_UP(32 - clz32(chunk->entries), 8);
}

void bw_chunk_add_repeating(BwChunk *chunk, const uint64_t *values, size_t count)
{
    static uint32_t indexes[BW_PAGE_ROWS];
    unsigned width;
    uint8_t *first;

    if (!chunk->slots) {
        grow_slots(chunk);
    }
    if (are_all_equal(values, count, sizeof(*values))) {
        uint32_t index = index_of(chunk, values[0]);

        add_one_index(chunk, index, index_width(chunk), count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        indexes[i] = index_of(chunk, values[i]);
    }
    width = index_width(chunk);
    first = put_packed_run(put_index_width(width), count);
    for (size_t i = 0; i < count; i++) {
        stl_le_p(first + i * width, indexes[i]);
    }
    add_packed_indexes(chunk, first, width, count);
}

static void append_number(GByteArray *out, uint32_t number)
{
    g_byte_array_append(out, (const uint8_t *)&number, sizeof(number));
}

void bw_chunk_set_numbers(BwChunk *chunk, uint32_t highest)
{
    while (chunk->entries <= highest) {
        append_number(chunk->dictionary, chunk->entries++);
    }
}

void bw_chunk_set_words(BwChunk *chunk, const char *const *words, size_t count)
{
    for (; chunk->entries < count; chunk->entries++, words++) {
        append_number(chunk->dictionary, strlen(*words));
        g_byte_array_append(chunk->dictionary, (const uint8_t *)*words, strlen(*words));
    }
}

BwChunkSizes bw_chunk_append_to(BwChunk *chunk, GByteArray *out)
{
    BwChunkSizes sizes = {.unpacked = chunk->unpacked};
    size_t start = out->len;

    if (chunk->entries) {
        sizes.unpacked += append_page(out, DICTIONARY_PAGE, PLAIN, chunk->entries,
                                      chunk->dictionary->data, chunk->dictionary->len);
        sizes.dictionary = out->len - start;
    }
    g_byte_array_append(out, chunk->pages->data, chunk->pages->len);
    sizes.stored = out->len - start;
    return sizes;
}
