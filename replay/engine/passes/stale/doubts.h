/*
 * Finds the uses in flight whose flush never comes, which only later steps can show. There are two
 * kinds of evidence:
 *
 * - The writer was at rest during the use, and never flushes afterwards.
 * - The writer passed over the CPU that made the use. It flushed its own TLB, and that CPU was sent
 *   no interrupt until soon after, and kept the entry.
 */
#pragma once

#include "engine/passes/stale/threads.h"
#include "engine/passes/stale/verdicts.h"

/* A case whose store has been replayed. */
typedef struct BwDuty {
    /* The writer, or NULL for DMA. */
    BwThread *thread;
    unsigned store_cpu;
    struct BwWriterFlush *page_flush;
    /* When the CPU that holds the entry is first sent an interrupt, or 0 if one was on its way. */
    const uint64_t *first_ipi;
} BwDuty;

/* Forgets all duties and doubts. The machine is between steps. */
void bw_doubts_start(void);

/* The running code has made the store, and has done nothing since that is noted here. */
BwDuty bw_duty_adopt(const BwCase *given);

/* For the observer. Adopt the earlier stores first. */
void bw_doubts_note_flush(const uint64_t *vaddr, uint64_t time);
void bw_doubts_note_output(const BwEvent *write);
/* Call it after bw_threads_after_step. Returns whether bw_is_passed_over may have turned true. */
bool bw_doubts_after_step(void);

/* Whether the writer has flushed its own TLB, and has so far left out the suspect's CPU. */
bool bw_is_passed_over(const BwCase *given, const BwDuty *duty, const BwSuspect *suspect);

/* For a use in flight. */
void bw_doubts_add(const BwCase *given, const BwDuty *duty, const BwBinding *binding,
                   uint64_t use_number, uint64_t time);

/* At an interval's end: appends the numbers of unflushed uses. Returns whether any doubt is left.
 */
bool bw_doubts_settle(const BwVerdictRequest *request, GArray *unflushed);
