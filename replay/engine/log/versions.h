/*
 * Which content a page has is stored twice: in a row of page_versions, which a replay looks up,
 * and in its checkpoint's list, from which damaged rows are made again. Each can be checked alone.
 */
#pragma once

/* A list is an array of these. */
typedef struct BwListedPage {
    uint64_t page, content;
} BwListedPage;

uint32_t bw_version_seal(uint64_t page, uint64_t checkpoint, uint64_t content);

/* A zlib stream, since Python can read that with no other library. */
GBytes *bw_list_pack(const GArray *list);

/* NULL if it is damaged, or has more than `most` pages. */
GArray *bw_list_unpack(const void *stream, size_t size, size_t most);
