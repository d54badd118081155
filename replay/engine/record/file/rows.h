/* Turns what the recorder has gathered into rows of the tables in db-schema/. */
#pragma once

#include "engine/record/file/job.h"

void bw_store_facts(uint64_t ram_size, GBytes *cpu_model);
void bw_store_checkpoint(const BwJob *job, int64_t checkpoint);
/* With the console. */
void bw_store_log(const BwJob *job, int64_t interval);
/* The rest. This takes the job's usage over. */
void bw_store_interval(BwJob *job, int64_t interval);
