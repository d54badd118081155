/*
 * The data of a row of page_contents. Most differences, and many pages, are nearly all zeros.
 * Those leave their zeros out, since zstd takes several times as long to find and restore them.
 */
#pragma once

#include "engine/format/base.h"

GBytes *bw_content_pack(const uint8_t *page, bool in_haste);

/* XORs the data into the page. False if it is damaged, and then the page means nothing. */
bool bw_content_apply(const void *frame, size_t size, uint8_t *page);
