/* Nothing counts steps under KVM, so the time only shows that the guest has moved on. */
#pragma once

#include "engine/machine/clock.h"

/* The guest is sure to have made a step. An interval without one cannot be closed. */
static inline void bw_kvm_note_progress(void)
{
    bw_set_now(bw_now() + 1);
}
