/* Memory traces: the accesses of a stretch of the replay, as columns. */
#pragma once

/* The time that a trace has reached, and the number of its rows. */
typedef struct BwTraceProgress {
    uint64_t time, rows;
} BwTraceProgress;

/* What follows the BwTraceProgress in a reply. */
typedef enum BwTraceForm {
    BW_TRACE_COUNT,
    /* A column for each field of BwTraceRow. */
    BW_TRACE_COLUMNS,
    /* See bw_row_group_finish. */
    BW_TRACE_ROW_GROUP,
} BwTraceForm;

/* Replays from now until there are about `enough` rows that pass the filter, or up to a time. */
void bw_trace(uint64_t until, size_t enough, BwTraceForm form, GByteArray *out);

/* Appends the parts of a span that can hold a wanted access, each as a BwSpan. */
void bw_trace_list_candidates(uint64_t from, uint64_t until, GByteArray *out);
