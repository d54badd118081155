/*
 * The flight recorder: drops the oldest intervals, and the pages that only they need. It works in
 * the writer's thread and in its transaction, so a killed recorder leaves all of a drop or none.
 * Without the fact keep_ns or keep_bytes it does nothing.
 */
#pragma once

void bw_flight_recorder_open(void);

/* Tell it of each new row of page_versions, and of each new content that has a base. */
void bw_flight_recorder_hold(int64_t content);
bool bw_flight_recorder_has_dropped(int64_t content);

/* Drops what is no longer to be kept, now that this checkpoint is stored. */
void bw_flight_recorder_move(int64_t latest);

/* Drops nothing from now on. Any thread may call this. */
void bw_flight_recorder_stop(void);
