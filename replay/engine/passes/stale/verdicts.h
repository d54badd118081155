/*
 * The stale-TLB finder's last pass: lists the uses, and says of each whether the code that made the
 * store had evidently finished. It goes through the intervals in order, and keeps its state.
 */
#pragma once

#include "engine/passes/stale/uses.h"

/* The numbers are those of the protocol. Only later steps can show BW_UNFLUSHED. */
typedef enum BwVerdict { BW_OWN, BW_LATE, BW_FREED, BW_UNFLUSHED, BW_IN_FLIGHT } BwVerdict;

/* A store, and one frame that one CPU used after it. Cases are numbered by their times. */
typedef struct BwCase {
    uint64_t time, writer, entry, changes_page_size;
    /* The translation's `page` and its CPU, and whether the frame holds a page table. */
    uint64_t page, cpu, is_table;
    /* Where the guest's kernel describes the frame, in physical memory. The size may be 0. */
    uint64_t descriptor, descriptor_size;
} BwCase;

/* From `time` on, the uses of a suspect belong to a case, or with BW_NEVER are left out. */
typedef struct BwBinding {
    BwSuspect suspect;
    uint64_t time, case_number;
    /* When the translation leaves the TLB, or BW_NEVER. */
    uint64_t flushed;
} BwBinding;

/* The addresses of a function that writes to a frame's descriptor only to free the frame. */
typedef struct BwFreeingCode {
    uint64_t start, end;
} BwFreeingCode;

typedef struct BwVerdictRequest {
    uint64_t interval;
    /* Whether this is the search's first request, and whether it skipped the interval before. */
    uint64_t is_first, has_skipped;
    /* Whether the recording ends with this interval, and whether the guest itself ended it. */
    uint64_t is_last, guest_ended;
    /* After so many findings, or uses in flight, it lists one for each binding and verdict. */
    uint64_t most;
    /* The rows that follow: the freeing code, and the cases and bindings of this interval. */
    uint64_t code_count, case_count, binding_count;
} BwVerdictRequest;

typedef struct BwVerdicts {
    /* Whether a use in flight may yet turn out to be unflushed. */
    uint64_t in_doubt;
    uint64_t use_count;
} BwVerdicts;

typedef struct BwJudgedUse {
    BwStaleUse use;
    /* The binding's place in this request. */
    uint64_t binding, verdict;
} BwJudgedUse;

/*
 * Appends to `out` a BwVerdicts and the BwJudgedUse rows by time. Then come the
 * numbers of the uses that have turned out to be unflushed, counted over all requests.
 */
void bw_stale_verdicts(const uint8_t *request, size_t size, GByteArray *out);
