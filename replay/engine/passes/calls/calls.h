/*
 * Lists the calls of some functions in one stretch of the replay.
 *
 * A call is known by its slot, the place on the stack that holds its return address. It ends with
 * the next CALL or RET that uses that slot, on any CPU. A RET to that address is its return, and
 * anything else means that it never returns. So interrupts, sleep, tail calls and thunks need no
 * rule of their own.
 *
 * A stretch cannot know which calls earlier ones left open. So it also lists the first use of each
 * slot, and pyext/analysis/calls/joining.py puts the two together.
 */
#pragma once

#include "engine/passes/calls/orc.h"

/* The numbers are those of the protocol, and stand for bits. */
typedef enum BwHookTrait {
    /* Its return is of no interest. Only such a hook may read an array at the entry. */
    BW_HOOK_ENTRY_ONLY,
    /* Its calls get Linux's stack. */
    BW_HOOK_UNWINDS,
    /* It is 32-bit code. */
    BW_HOOK_LEGACY,
} BwHookTrait;

typedef struct BwHook {
    uint64_t number, address, code_size, traits;
    /* Calls count from the first time until before the second, and returns until the third. */
    uint64_t from, until, gone;
    /* The top table that must be in CR3, or 0 for any. */
    uint64_t root;
    /* Its readings among all: those at the entry, and then those at the return. */
    uint64_t first_reading, entry_readings, all_readings;
    /* Of the values, a row keeps the first `kept_size` bytes, and the cell `key` unless that is 0.
     */
    uint64_t values_size, kept_size, key;
} BwHook;

/* Its hooks follow, and then their readings. */
typedef struct BwHookList {
    BwOrcLayout orc;
    uint64_t hook_count, reading_count;
} BwHookList;

/* `end` is the time after its RET, or BW_NEVER. */
typedef struct BwCallRow {
    uint64_t key, time, end;
    /* The offset of its BwCallNotes, which calls that are alike share. */
    uint32_t notes;
    uint16_t hook, cpu;
} BwCallRow;

/* The kept values follow, and then the stack. */
typedef struct BwCallNotes {
    uint64_t return_address, depth;
} BwCallNotes;

/* Its notes follow, but with all of the values. */
typedef struct BwOpenCall {
    uint64_t slot, space, time, hook, cpu, notes_size;
} BwOpenCall;

/* `target` is 0 for a CALL. The registers are those after a RET. */
typedef struct BwFirstUseOfSlot {
    uint64_t slot, space, time, target, rax, rdx;
} BwFirstUseOfSlot;

/* An entry that is no new call if its function has an open one at that slot. */
typedef struct BwDoubtfulEntry {
    uint64_t slot, space, time, hook;
} BwDoubtfulEntry;

/*
 * Replays from now until a time, or until there are more than `most` rows. It appends five parts,
 * each after its size: the rows by hook, key and time, their notes, the open calls, the first uses
 * by slot and space, and the doubtful entries.
 */
void bw_list_calls(uint64_t until, uint64_t most, const uint8_t *request, size_t size,
                   GByteArray *out);

/*
 * Takes the readings of the request's one hook now, and appends the same parts. If a BwOpenCall
 * follows the readings, that call has just returned. Otherwise the function is about to begin.
 */
void bw_read_call(const uint8_t *request, size_t size, GByteArray *out);
