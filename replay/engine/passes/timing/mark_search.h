/*
 * Finds the step that a mark describes. It is the first step at which the registers and the marked
 * pages all match. There may be none, as when saved flags differ between hardware and TCG. Then it
 * is the closest match before the next logged exit, and a tie counts as a divergence.
 */
#pragma once

#include "engine/format/event.h"

/* No CPU makes more steps in this time: it takes a `rep` over cached memory to come close. */
#define BW_MOST_STEPS_IN(ns) (512 * (ns) + 100000)

/* Runs to the mark that only MMU writes are ahead of. The last mark was found at time `since`. */
void bw_run_to_mark(uint32_t interval, uint64_t since);

/* For the timing pass's observer and driver. */
bool bw_mark_search_breaks_at(uint64_t pc, uint64_t time);
G_NORETURN void bw_mark_search_overrun(const BwEvent *made);

/* After a failure. */
void bw_mark_search_abandon(void);
