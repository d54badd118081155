/* Stamps an event with the time, the RIP and the landmark of the running CPU. */
#pragma once

#include "engine/format/event.h"
#include "engine/format/landmark.h"
#include "engine/machine/clock.h"
#include "engine/machine/driver.h"

/* An event of the current step, with its time, RIP and landmark filled in. */
static inline BwEvent bw_event_here(BwEventKind kind, uintptr_t ra)
{
    BwPosition here = bw_position(ra);
    uint64_t ignored = bw_on_hardware && bw_driver->live ? BW_UNSURE_FLAGS : 0;
    uint32_t landmark = bw_landmark(bw_env->regs, ignored);

    return (BwEvent){.kind = kind,
                     .time = here.time,
                     .rip = here.rip,
                     .cpu = bw_vcpu->number,
                     .landmark = landmark};
}
