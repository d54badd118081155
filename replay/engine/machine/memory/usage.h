/*
 * Notes which memory an interval runs, loads and stores, for its summary. The soft TLB and the jump
 * cache start each interval empty, so it is enough to note their misses and the first few stores to
 * each page. That costs the guest almost nothing.
 */
#pragma once

#include "engine/format/event.h"
#include "engine/format/summary.h"

/* Starts from nothing. Until then, and after bw_usage_stop, notes are ignored. */
void bw_usage_start(void);
void bw_usage_stop(void);

/*
 * A lookup of the code at `pc`. `block` is NULL before it, as it may fault, and if it finds none.
 */
void bw_usage_note_code(uint64_t pc, const TranslationBlock *block);

void bw_usage_note_mapping(uint64_t vaddr, uint64_t paddr, bool may_store);

/* A write within one page of RAM. Returns whether the next store to that page must be noted too. */
bool bw_usage_note_write(uint64_t offset, uint64_t size);

void bw_usage_note_event(const BwEvent *event);
void bw_usage_note_new_map(void);

/* Call it before RAM forgets which pages were written. */
void bw_usage_settle(void);

/* How many notes are held. */
size_t bw_usage_count(void);

/* Hands over what was gathered, and starts again. */
BwSummary bw_usage_take(void);

/*
 * The same in two halves. The second takes time for each page, and may run on another thread.
 * `written` is what bw_ram_written had at the first.
 */
typedef struct BwUsage BwUsage;
BwUsage *bw_usage_detach(void);
BwSummary bw_usage_finish(BwUsage *usage, const GArray *written);
