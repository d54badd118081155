/* Memory traces: the accesses of a stretch of the replay, as columns. */
#pragma once

/* The time that a trace has reached, and the number of its rows. */
typedef struct BwTraceProgress {
    uint64_t time, rows;
} BwTraceProgress;

/*
 * Replays from now until there are `enough` rows that pass the filter, or up to a time. It appends
 * a BwTraceProgress. With `with_columns`, a column for each field of BwTraceRow follows.
 */
void bw_trace(uint64_t until, size_t enough, bool with_columns, GByteArray *out);

/* Appends the parts of a span that can hold a wanted access, each as a BwSpan. */
void bw_trace_list_candidates(uint64_t from, uint64_t until, GByteArray *out);
