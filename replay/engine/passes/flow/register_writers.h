/* Finds the last step that may have written a register, at about the speed of a plain replay. */
#pragma once

#include "engine/passes/flow/probes.h"

/*
 * Looks before the time `end`, as far back as the checkpoint before it, and returns all ones if no
 * step there can have written that register of that CPU. The caller must look at the step, which
 * may turn out to write nothing. It can then ask again, and name the instruction among the
 * `innocent`, which are passed over. A CMOV whose condition holds is never passed over.
 */
uint64_t bw_last_register_writer(uint64_t end, unsigned cpu, BwRegisterBit bit,
                                 const BwEncoding *innocent, size_t innocent_count);
