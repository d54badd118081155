/*
 * Adds the rows of page_versions, and keeps the links in their seals right as rows come and go: see
 * format/page_versions.h.
 */
#pragma once

void bw_version_rows_init(uint64_t ram_size);

/* Adds a row for each BwListedPage, and leaves the list sorted. */
void bw_version_rows_add(GArray *list, int64_t checkpoint);

/* The page's rows before this checkpoint's have been deleted. */
void bw_version_rows_start_at(uint64_t page, int64_t checkpoint);
