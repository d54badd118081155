/* Stores a checkpoint's pages. Equal contents are stored once, and similar ones as differences. */
#pragma once

#include "engine/record/file/job.h"

void bw_page_store_init(uint64_t ram_size);
/* Returns the packed list of the pages, for the checkpoint's row. */
GBytes *bw_store_pages(const BwJob *job, int64_t checkpoint);
