/* Finds a CPU's turns in the log, with no replay. A turn may be over before any instruction. */
#pragma once

/* The first time after `time` at which a turn of the CPU begins, or UINT64_MAX. */
uint64_t bw_next_turn(unsigned cpu, uint64_t time);

/* The last time before `time` at which a turn of the CPU ends, or UINT64_MAX. It still runs then.
 */
uint64_t bw_last_turn(unsigned cpu, uint64_t time);
