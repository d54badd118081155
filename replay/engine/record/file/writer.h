/*
 * The writer thread hashes, deduplicates, compresses and commits, so that the guest pauses only
 * for the copy. Each job is one transaction: a killed recorder leaves a valid, shorter recording.
 * It is the only writer of a live file, and others send it their changes: see inbox.h.
 */
#pragma once

#include "engine/format/summary.h"
#include "engine/machine/mmu/roots_seen.h"

/* No part of Backwalk takes the write lock of a live file. Only another program can. */
#define BW_WRITER_BUSY_MS 60000

typedef struct BwConsoleByte {
    uint64_t time;
    uint8_t byte;
} BwConsoleByte;

/* A checkpoint, and the interval that it ends. */
typedef struct BwJob {
    uint64_t time;
    int64_t elapsed_ns, pause_ns;
    GBytes *cpu, *tlb, *map;
    /* Page numbers as uint32_t, and their copies. */
    GArray *pages;
    GPtrArray *copies;
    GByteArray *log;
    uint64_t event_count;
    /* Of BwConsoleByte, and a set of BwRootSeen. */
    GArray *console;
    GHashTable *sightings;
    /* Under KVM it has no pages, and the follower makes it. */
    BwSummary summary;
    /* How much of the writer's queue it takes. */
    unsigned places;
} BwJob;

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

/* Ends the recording, and writes nothing more. */
void bw_writer_fail(char *reason);

/* The same if this is an error of SQLite's. */
void bw_writer_check(int result);

/* Why nothing more is being written, or NULL. */
const char *bw_writer_failure(void);
