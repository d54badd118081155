/* The pages of the waypoints that the timing pass has made in one interval, packed. */
#pragma once

#include "engine/play/pages.h"

void bw_waypoint_contents_begin(void);

/* Returns the overlay's BwWaypointPage, whose contents are kept until the list is released. */
GArray *bw_waypoint_contents_add(const BwOverlay *overlay);
void bw_waypoint_contents_release(GArray *pages);

/* The memory that they take. */
size_t bw_waypoint_contents_bytes(void);

/* Appends two sections for each content that is kept: its key, and its data. */
void bw_waypoint_contents_report(GByteArray *out);
