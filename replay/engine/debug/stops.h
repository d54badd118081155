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

#include "engine/debug/triggers.h"
#include "engine/machine/clock.h"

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
