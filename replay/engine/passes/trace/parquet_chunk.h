/* Encodes one column of a Parquet row group: its data pages, and a dictionary page if it has one.
 */
#pragma once

/* A page has at most so many rows. The values of all columns then stay in a core's own cache. */
#define BW_PAGE_ROWS (1 << 14)

typedef struct BwChunkSizes {
    /* The dictionary page comes first, and `stored` counts it too. */
    uint64_t dictionary, stored, unpacked;
} BwChunkSizes;

typedef struct BwChunk BwChunk;

BwChunk *bw_chunk_new(void);
void bw_chunk_free(BwChunk *chunk);

/* Each of these adds a page. All pages of a chunk must come from the same one. */
void bw_chunk_add_plain(BwChunk *chunk, const uint64_t *values, size_t count);
void bw_chunk_add_deltas(BwChunk *chunk, const uint64_t *values, size_t count);
/* A row is null where its byte of `is_null` is not 0. It overwrites `values`. */
void bw_chunk_add_optional_deltas(BwChunk *chunk, uint64_t *values, const uint8_t *is_null,
                                  size_t count);
/* For a column with few different values, of which the chunk makes its dictionary. */
void bw_chunk_add_repeating(BwChunk *chunk, const uint64_t *values, size_t count);
/* Places in a dictionary that one of the next two functions sets. */
void bw_chunk_add_indexes(BwChunk *chunk, const uint8_t *indexes, size_t count);

/* The 32-bit numbers from 0 up to `highest`. */
void bw_chunk_set_numbers(BwChunk *chunk, uint32_t highest);
void bw_chunk_set_words(BwChunk *chunk, const char *const *words, size_t count);

BwChunkSizes bw_chunk_append_to(BwChunk *chunk, GByteArray *out);
