/*
 * Which accesses of other CPUs had to come before what a CPU does now. Only what it has learned
 * orders them: a value that it read, or an interrupt that was sent to it. Locks, flags and queues
 * all work in that way, so none needs a rule of its own.
 *
 * An interrupt could have come later. So when its handler returns, the interrupted code knows only
 * what it knew before, until it reads something that the handler wrote.
 */
#pragma once

#include "engine/machine/vcpu.h"

/* A point in one CPU's work, with what that CPU knew then. */
typedef struct BwPoint {
    uint64_t time : 48, cpu : 4;
    /* These are the shadow's, and only use the room. */
    uint64_t traits : 6, last_byte : 3, first_byte : 3;
    uint32_t knowledge;
    /* Steps of this CPU, without handlers. Only the difference between two of them has meaning. */
    uint32_t own_steps;
} BwPoint;

/* Where an interrupt struck, and where its handler returns to. */
typedef struct BwPlace {
    uint64_t rip;
    BwContext context;
} BwPlace;

/* All that came before now counts as ordered. */
void bw_order_start(void);

/* From now on, all before this time counts as ordered. So what is known of it may be dropped. */
void bw_order_forget_before(uint64_t time);

BwPoint bw_point_at(unsigned cpu, uint64_t time);
bool bw_is_ordered_before(const BwPoint *point, unsigned cpu);
/* The CPU has read what was written at this point. */
void bw_order_learn(unsigned cpu, const BwPoint *point);

void bw_order_switch(unsigned from, unsigned to, uint64_t time);

/* A signal is an interrupt's vector, or one of these. */
enum { BW_SIGNAL_NMI = 256, BW_SIGNAL_START, BW_SIGNAL_DEVICE, BW_SIGNALS };
void bw_order_send(unsigned cpu, unsigned signal, uint64_t time);
void bw_order_receive(unsigned cpu, unsigned signal);

void bw_order_interrupt(unsigned cpu, const BwPlace *place, uint64_t time);
/* After an IRET. The thread may have moved to another CPU meanwhile. */
void bw_order_resume(unsigned cpu, const BwPlace *place, uint64_t time);
