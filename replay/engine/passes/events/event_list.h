/* Lists an interval's events. The log has few of the exceptions, so a replay finds the rest. */
#pragma once

typedef struct BwEventRow {
    uint64_t time, kind, rip, address, value, size, cpu;
} BwEventRow;

/*
 * Appends a BwEventRow for each event with `start <= time < end` whose kind has its bit in `kinds`.
 * `with_exceptions` costs a replay, and adds the exceptions that the log lacks.
 */
void bw_list_events(uint32_t interval, uint64_t kinds, uint64_t start, uint64_t end,
                    bool with_exceptions, GByteArray *out);
