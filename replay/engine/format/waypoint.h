/* A waypoint is a stored state inside an interval. db-schema/README.md describes its rows. */
#pragma once

#include "engine/format/packing.h"

#define BW_MOST_WAYPOINTS 4096
#define BW_WAYPOINT_KEY_BITS 62

/* A row of a waypoint's list of pages, which is sorted. */
typedef struct BwWaypointPage {
    uint64_t page, key;
} BwWaypointPage;

typedef struct BwWaypointContent {
    /* If this is not 0, the page is `words` XOR the content with this key. */
    uint64_t base;
    /* It is raised until no other content of the interval has the same key. */
    uint64_t salt;
    uint64_t words[BW_PAGE_SIZE / 8];
} BwWaypointContent;

/* Two timing passes can store one interval at once. With a hash, neither spoils the other's rows.
 */
static inline uint64_t bw_waypoint_key(const BwWaypointContent *content)
{
    BwHash hash = bw_hash(content, sizeof(*content));
    uint64_t first;

    memcpy(&first, hash.bytes, sizeof(first));
    return first >> (64 - BW_WAYPOINT_KEY_BITS) | 1;
}
