/*
 * Reads waypoints. A leg is the part of an interval between two waypoints or checkpoints, so an
 * interval without waypoints is one leg.
 */
#pragma once

#include "engine/format/waypoint.h"
#include "engine/play/file/reader.h"

/* Call it once, after bw_reader_open. */
void bw_waypoints_open(void);

/* The leg that holds the step from this time. At the recording's end it is empty. */
BwSpan bw_leg_at(uint64_t time);

/* Covers at least that leg, or is NULL. It is valid until the next summary is read. */
const BwSummary *bw_read_leg_summary(uint64_t time);

/* Replaces `pages` with its BwWaypointPage. `state` is as for bw_read_checkpoint. */
void bw_read_waypoint(uint64_t time, BwCheckpoint *state, GArray *pages);

/* It is valid until the next call. */
const uint8_t *bw_read_waypoint_content(uint32_t interval, uint64_t key);

/* Reads all that the file holds of the interval's waypoints, and appends their contents' keys. */
void bw_audit_waypoints(uint32_t interval, GByteArray *keys);
