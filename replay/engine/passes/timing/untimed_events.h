/*
 * The timing pass's driver. It answers the CPU from an interval's untimed events, in their order,
 * and writes each one down with the time at which the CPU asked for it.
 */
#pragma once

#include "engine/machine/driver.h"

/* How far the timing pass has come. */
typedef struct BwUntimedPosition {
    unsigned events_taken, events_timed;
    uint32_t cr8;
} BwUntimedPosition;

void bw_untimed_load(uint32_t interval);
BwUntimedPosition bw_untimed_position(void);
void bw_untimed_rewind(BwUntimedPosition position);

/* The untimed event that is `ahead` of the next one, or NULL. */
const BwEvent *bw_untimed_event(unsigned ahead);

/* How many MMU writes and TLB fills come before the next untimed event of another kind. */
unsigned bw_untimed_leading_writes(void);

/* The next untimed event, a mark, has been found. */
void bw_untimed_pass_mark(void);

/* Makes one step of the next `count` untimed events. */
void bw_untimed_play_step(unsigned count);

/* The events timed so far, as BwEvent. */
GArray *bw_timed_so_far(void);

/* The CPU asks for an event, but a mark is next. This does not return. */
typedef void BwOverrun(const BwEvent *made);

/* For the driver. */
void bw_untimed_supply_input(BwEvent *event, BwOverrun *overrun);
void bw_untimed_check_output(const BwEvent *event, BwOverrun *overrun);
/* A replay makes these by itself, so the timed log gets no event. */
void bw_untimed_pass_vga_access(const BwEvent *access, BwOverrun *overrun);
void bw_untimed_mmu_write(const BwEvent *wanted, uintptr_t ra);

/* The driver's functions of these names. */
bool bw_untimed_refill(uint64_t vaddr, uintptr_t ra);
void bw_untimed_new_root(uint64_t cr3, uintptr_t ra, BwOverrun *overrun);
