/*
 * Which content a page has is stored twice: in a row of page_versions, which a replay looks up,
 * and in its checkpoint's list, from which damaged rows are made again. Each can be checked alone.
 */
#pragma once

#include "engine/format/base.h"

/* A list is an array of these. */
typedef struct BwListedPage {
    uint64_t page, content;
} BwListedPage;

/*
 * A row's seal includes a link: a checksum of the next row's key, or in the last row of the first
 * one's. So no row can vanish without a trace.
 */
uint32_t bw_version_link(uint64_t page, uint64_t checkpoint);
uint32_t bw_version_seal(uint64_t page, uint64_t checkpoint, uint64_t content, uint32_t link);

/* Compares two BwListedPage, for sorting and searching. */
int bw_list_by_page(const void *one, const void *other);

/* A zlib stream, since Python can read that with no other library. */
GBytes *bw_list_pack(const GArray *list);

/* NULL if it is damaged, or has more than `most` pages. */
GArray *bw_list_unpack(const void *stream, size_t size, size_t most);
