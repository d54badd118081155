/*
 * Puts a call after each load and store of generated code, and before each instruction. QEMU's
 * slow path would show the same accesses, at ten times the cost and without their values.
 */
#pragma once

#include "engine/machine/observer.h"
#include "engine/passes/trace/filter.h"

extern const BwProbes bw_access_probes;

/*
 * From now on, there are probes for these accesses, given as a bit for each BwAccess. Those for
 * fetches are only on the virtual pages of `hull`.
 */
void bw_probes_choose(unsigned accesses, BwByteRange hull);
