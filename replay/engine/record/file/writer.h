/*
 * The writer thread reads the pages, and hashes, deduplicates, compresses and commits, while the
 * guest runs on. A checkpoint shows only with its last commit, so a killed recorder leaves a valid,
 * shorter recording.
 * It is the only writer of a live file, and others send it their changes: see inbox.h.
 */
#pragma once

#include "engine/record/file/job.h"
#include "engine/record/file/tail.h"

/*
 * The file PATH-draft must have the schema already. It is renamed once it holds the first
 * checkpoint, and the guest waits for that. So whatever is at the path is a recording. A file
 * that is there already is replaced only when there are steps to keep.
 */
void bw_writer_start(const char *path, uint64_t ram_size, GBytes *cpu_model);

/* They take their arguments over, and wait while the writer is too far behind. */
void bw_writer_submit(BwJob *job, int64_t paused_since_ns);
void bw_writer_submit_piece(const BwPiece *piece);

/*
 * For the writer's thread, wherever the rows of a long job leave the file consistent. Now and then
 * it commits those, and serves what else waits.
 */
bool bw_writer_wants_a_break(void);
void bw_writer_take_a_break(void);

/* Waits for all jobs, and closes the file. */
void bw_writer_finish(void);
