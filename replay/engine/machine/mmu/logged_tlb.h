/*
 * The TLB of a recording made on hardware. There the CPU walked the kernel module's copies of the
 * page tables, and the module logged which translations it put into them. The replay puts the same
 * ones into its TLB model at the same steps, so a missing flush replays as it happened.
 */
#pragma once

#include "engine/format/event.h"

/* Whether this BW_FILL caches a translation of the address. */
bool bw_fill_covers(const BwEvent *fill, uint64_t vaddr);

/*
 * Changes the TLB model as a BW_FILL says. False if the page tables do not map a page that it
 * names. It may start the step again, and must then be called again.
 */
bool bw_fill_apply(const BwEvent *fill, uintptr_t ra);
