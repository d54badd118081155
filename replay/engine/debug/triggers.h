/* The breakpoints and watchpoints that are set. stops.h says when each is hit. */
#pragma once

#include "engine/play/file/stored_pages.h"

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

#define BW_UNMAPPED UINT64_MAX

/* The part of a watchpoint that lies in one page. */
typedef struct BwWatch {
    const BwTrigger *trigger;
    BwStopKind kind;
    bool physical;
    uint64_t address, size;
    /* Where it led when it was set, for address spaces that do not map it. */
    uint64_t paddr;
    /* Of a physical one's page: the version that was looked up last. */
    BwVersion version;
} BwWatch;

typedef struct BwTriggers {
    /* Their addresses, in order. */
    uint64_t *breakpoints;
    size_t breakpoint_count;
    BwWatch *watches;
    size_t watch_count;
    bool watches_offsets, awaits_mode_change;
} BwTriggers;

extern BwTriggers bw_triggers;

/* The arguments are those of bw_stops_set. */
void bw_triggers_set(const uint8_t *records, size_t size, const uint64_t *frames,
                     size_t frame_count);

/* The trigger at an offset in the records, which it moves on. NULL at their end. */
const BwTrigger *bw_next_trigger(size_t *offset);

bool bw_triggers_break_at(uint64_t pc);

/* BP_MEM_READ, BP_MEM_WRITE, or both. */
int bw_watch_flags(const BwWatch *watch);
bool bw_watch_is_by_offset(const BwWatch *watch);
