/*
 * The debugger's breakpoints and watchpoints. They change nothing in the guest.
 *
 * A breakpoint is hit at each time whose step runs the instruction at its linear address, if its
 * condition holds then. A watchpoint is hit by a step that loads or stores through its virtual
 * address, be it RAM or a device, or in which the MMU or DMA writes the memory behind that address.
 * A physical one is hit through any mapping. One for writes that names a RAM offset, as in
 * machine/memory/peek.h, is hit through any physical address too. A mode change is hit, like a
 * watchpoint, by a step that enters user mode or leaves it.
 *
 * Every CPU's steps count, so a parked CPU hits a breakpoint only once its turn has come. Each
 * CPU's accesses go by its own address space. A write by the MMU or DMA goes by those of all CPUs.
 */
#pragma once

#include "engine/machine/clock.h"

/* The numbers are those of the protocol. */
typedef enum BwStopKind {
    BW_STOP_LIMIT,
    BW_STOP_BREAKPOINT,
    BW_STOP_WRITE,
    BW_STOP_READ,
    BW_STOP_ACCESS,
    BW_STOP_INTERRUPTED,
    BW_STOP_MODE_CHANGE,
    /* Only while a context is tracked. */
    BW_STOP_IN_CONTEXT,
    BW_STOP_LEAVING_CONTEXT,
} BwStopKind;

#define BW_ANY_CPU UINT64_MAX
#define BW_ANY_ROOT UINT64_MAX

typedef struct BwTrigger {
    uint64_t kind;
    uint64_t address;
    uint64_t size;
    /* It is hit only by the steps from the first of these times until before the second. */
    uint64_t from, until;
    /* It is hit only in this CPU's turns, unless this is BW_ANY_CPU. */
    uint64_t cpu;
    /*
     * A CPU hits it only while CR3 points to this table, unless this is BW_ANY_ROOT. The MMU and
     * DMA hit it in the memory that this table maps, whatever is in CR3.
     */
    uint64_t root;
    uint32_t physical;
    /* A multiple of 8. A BwCondition of this size follows, unless it is 0. */
    uint32_t condition_size;
} BwTrigger;

typedef struct BwHit {
    uint64_t kind;
    uint64_t address;
    /* The time before the step that hit. */
    uint64_t time;
    /* Who in that step was the last to write watched bytes. */
    BwWriter writer;
} BwHit;

/*
 * `records` is a run of triggers, each with its condition. Where an address space does not map a
 * watchpoint, the MMU and DMA hit it in the frame that it led to when its run began. `frames` has
 * those, as from bw_stops_frames. If it is NULL, the run begins now.
 */
void bw_stops_set(const uint8_t *records, size_t size, const uint64_t *frames, size_t frame_count);
void bw_stops_frames(GByteArray *out);

/* Some bytes of a page in the index of written bytes. */
typedef struct BwIndexKey {
    uint64_t key, first, size;
} BwIndexKey;

/* Appends such rows. A write or a breakpoint can hit only where the index has one of their bytes.
 */
void bw_stops_index_keys(GByteArray *out);

/* Lets the next two functions assume that those do not hit, until the stops are set again. */
void bw_stops_rule_out(bool writes, bool code);

/* False only if there is sure to be no hit: at all, or in the leg at this time. */
bool bw_stops_may_hit(void);
bool bw_stops_may_hit_in_leg(uint64_t time);

bool bw_stops_any(void);
bool bw_stops_any_watchpoint(void);

/* Whether the running CPU has a breakpoint at `pc` whose condition holds. Between two steps only.
 */
bool bw_stops_breakpoint_holds(uint64_t pc);

/*
 * Also hits at a delivery that leaves a context, and at some times at which any CPU is in it,
 * among them every time right after an IRET. With `alone`, no trigger hits. NULL ends this.
 */
void bw_stops_track_context(const BwContext *context, bool alone);

/* Nothing hits unless armed. Breakpoints then hit only from the given time on. */
void bw_stops_arm(uint64_t breakpoints_from);
void bw_stops_disarm(void);

/* The first hit since arming, or NULL. */
const BwHit *bw_stops_hit(void);
