/* Memory traces: the accesses of a stretch of the replay, as columns. */
#pragma once

/*
 * Replays from now until there are `enough` rows that pass the filter, or up to a time. It appends
 * the time that it reached and the number of rows, in 64 bits each. With `with_columns`, a column
 * for each field of BwTraceRow follows, in their order.
 */
void bw_trace(uint64_t until, size_t enough, bool with_columns, GByteArray *out);

/* Appends the parts of a span that can hold a wanted access, each as two 64-bit times. */
void bw_trace_list_candidates(uint64_t from, uint64_t until, GByteArray *out);
