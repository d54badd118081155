/*
 * Turns the machine into a copy that leaves the recording, to run a call of the debugger's. One CPU
 * runs, with no interrupts and no devices. Its client gives it an engine of its own, so nothing of
 * it can reach the states, the pages or the translated code that a replay goes on to use.
 */
#pragma once

typedef enum BwCallEnd {
    /* It has made all the steps that it was given, and can go on. */
    BW_CALL_RUNNING,
    BW_CALL_RETURNED,
    BW_CALL_FAULT,
    BW_CALL_PORT,
    BW_CALL_MMIO,
    BW_CALL_APIC,
    BW_CALL_CPUID,
    BW_CALL_HALTED,
    /* Another thread's user code is about to run, or a signal's handler. */
    BW_CALL_ELSEWHERE,
    BW_CALL_SYSTEM_CALL,
} BwCallEnd;

/* `address` and `value` are those of the exception's or the access's event. */
typedef struct BwCallOutcome {
    uint64_t end, address, value;
} BwCallOutcome;

/*
 * The running CPU becomes the copy's, and its TSC counts steps from `tsc`. Every privilege level
 * gets new RAM at the linear address `scratch`, whatever the page tables say. It holds zeros.
 */
void bw_copy_begin(uint64_t tsc, uint64_t scratch, uint64_t scratch_size);
/* The next seek restores the recorded machine. Without a copy, this does nothing. */
void bw_copy_end(void);
bool bw_is_copy(void);

/* It empties the TLB, and forgets any call that is still running. */
void bw_copy_load_state(GBytes *state);
/* The bytes lie in one page. ROM stays as it is. */
void bw_copy_write(uint64_t paddr, const uint8_t *bytes, size_t size);

/*
 * Runs until the CPU comes to `return_address`. With `pages_in`, user code may enter the kernel,
 * and a page fault in the lower half ends the call only if its handler does not return.
 */
BwCallOutcome bw_copy_run(uint64_t return_address, uint64_t steps, bool pages_in);
