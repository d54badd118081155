/*
 * The engine computes each floating-point instruction itself. The timing pass also runs it on the
 * host's CPU, and logs a `result` event with the bytes in which the two outcomes differ. A replay
 * takes those bytes from the log, so it needs no particular CPU.
 */
#pragma once

typedef enum BwResultSource { BW_FROM_ENGINE, BW_FROM_HOST, BW_FROM_LOG } BwResultSource;

#define BW_LARGEST_OUTCOME 128

/* Who has the last word on the current instruction. `varies` if CPUs differ in its result. */
BwResultSource bw_result_source(bool varies, uintptr_t ra);

/* Corrects the engine's outcome to the host's or, with NULL, to the logged one. */
void bw_result_correct(void *outcome, const void *hosts, size_t size);

/* Call it once the instruction can no longer fault or start again. */
void bw_result_commit(uintptr_t ra);
