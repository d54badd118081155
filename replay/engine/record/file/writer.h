/*
 * The writer thread reads the pages, and hashes, deduplicates, compresses and commits, while the
 * guest runs on. Each job is one transaction: a killed recorder leaves a valid, shorter recording.
 * It is the only writer of a live file, and others send it their changes: see inbox.h.
 */
#pragma once

#include "engine/record/file/job.h"

/*
 * The file PATH-draft must have the schema already. It is renamed once it holds the first
 * checkpoint, and the guest waits for that. So whatever is at the path is a recording. A file
 * that is there already is replaced only with the second checkpoint, when there are steps to keep.
 */
void bw_writer_start(const char *path, uint64_t ram_size, GBytes *cpu_model);

/* Takes the job over. Waits while the writer is too far behind, which is part of the pause. */
void bw_writer_submit(BwJob *job, int64_t paused_since_ns);

/* Waits for all jobs, and closes the file. */
void bw_writer_finish(void);
