/*
 * One run of a hunt, or its boot. The vCPU's thread does all the work, that of the devices too, and
 * each thing happens at a step that follows from the order alone. So nothing may depend on the
 * host's clock, on another thread, or on where translated blocks end.
 */
#pragma once

#include "engine/format/hunt.h"

/* Once the board is built. */
void bw_run_prepare(void);

/* Runs until the guest prints one of the texts, ends or hangs. It leaves the counts at 0. */
BwRunOutcome bw_run_until(const BwOrder *order, char **texts, unsigned text_count);

/* Goes on for a while after a text, so that a recording has the rest of the guest's report. */
void bw_run_on(void);

/* The end of what the run has printed. */
const GByteArray *bw_run_console(void);
