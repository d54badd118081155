/* Turns a trace's rows into a Parquet row group, page by page, while they are still in the cache.
 */
#pragma once

#include "engine/passes/trace/accesses.h"
#include "engine/passes/trace/parquet_chunk.h"

typedef struct BwGroupSummary {
    uint64_t first_time, last_time;
} BwGroupSummary;

typedef struct BwRowGroup BwRowGroup;

BwRowGroup *bw_row_group_new(void);
void bw_row_group_free(BwRowGroup *group);

void bw_row_group_add(BwRowGroup *group, const BwTraceRow *rows, size_t count);

/* Appends a BwGroupSummary, a BwChunkSizes for each column, and then the columns' chunks. */
void bw_row_group_finish(BwRowGroup *group, GByteArray *out);
