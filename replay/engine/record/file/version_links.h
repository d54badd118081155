/*
 * Keeps the links in the seals of page_versions right, as rows come and go: see
 * format/page_versions.h.
 */
#pragma once

/* Links the row before this key to it. Returns that row's former link, which a new row takes on. */
uint32_t bw_version_links_point_to(int64_t page, int64_t checkpoint);
