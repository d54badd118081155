/* Reads the recording. Whatever is missing or malformed fails the request as damage. */
#pragma once

#include "engine/format/event.h"
#include "engine/format/packing.h"
#include "engine/format/summary.h"

/* A stretch of time. Going backwards, `end` is the earlier time. */
typedef struct BwSpan {
    uint64_t start, end;
} BwSpan;

typedef struct BwCheckpoint {
    GBytes *cpu, *tlb, *map;
} BwCheckpoint;

void bw_reader_open(const char *path);

/* Takes note of what a recorder has added and dropped. Call it when a request begins. */
void bw_reader_refresh(void);

/* Fails the request for a time that a flight recorder no longer keeps. */
G_NORETURN void bw_reader_fail_dropped(uint64_t time);

/* Does that if the current time has been dropped during the request. */
void bw_reader_check_kept(void);

/*
 * Opens a function that reads the rows of a checkpoint, or of none. In a file that a recorder may
 * be writing, it then has a transaction of its own, since the WAL grows for as long as one is open.
 */
#define BW_READING(checkpoint)                                                                     \
    __attribute__((cleanup(bw_reader_end))) G_GNUC_UNUSED const bool alone =                       \
        bw_reader_begin(checkpoint)
#define BW_NO_CHECKPOINT UINT32_MAX
bool bw_reader_begin(uint32_t checkpoint);
void bw_reader_end(const bool *alone);

uint64_t bw_reader_ram_size(void);
GBytes *bw_reader_cpu_model(void);
bool bw_reader_made_on_hardware(void);
int64_t bw_reader_tlb_model(void);
/* 0 if the recording has no graphics card. */
uint64_t bw_reader_card_offset(void);
uint32_t bw_reader_mxcsr_mask(void);
/* A copy of the fact `backwalk` or `qemu`, or "?" if the file has no such version. */
char *bw_reader_version(const char *program);
/* 0 if the recording says nothing of its host, which then has no name either. */
uint64_t bw_reader_host_traits(void);
const char *bw_reader_host_name(void);

/* Of those that had a time when the request began. Others count as being at the nearer one's. */
uint32_t bw_first_checkpoint(void);
uint32_t bw_last_checkpoint(void);
uint64_t bw_checkpoint_time(uint32_t checkpoint);
/* The time of the next checkpoint, or where a tail that is loaded ends. */
uint64_t bw_interval_end(uint32_t interval);
/* The last checkpoint at or before a time. */
uint32_t bw_checkpoint_before(uint64_t time);

/* `state` must be empty. The caller clears it, after a failure too. */
void bw_read_checkpoint(uint32_t checkpoint, BwCheckpoint *state);
void bw_checkpoint_clear(BwCheckpoint *checkpoint);

/*
 * Replaces `events` with the BwEvent of an interval's timed or untimed log. Their data is in `log`.
 */
void bw_read_events(uint32_t interval, bool timed, GByteArray *log, GArray *events);

/* Replaces `rows` with the interval's console rows, as pairs of uint64_t: time and byte. */
void bw_read_console(uint32_t interval, GArray *rows);

/* NULL if the interval has none. It is valid until the next call. */
const BwSummary *bw_read_summary(uint32_t interval);
