#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/driver.h"
#include "engine/machine/landmark.h"

BwEvent bw_event_here(BwEventKind kind, uintptr_t ra)
{
    BwPosition here = bw_position(ra);
    uint64_t ignored = bw_on_hardware && bw_driver->live ? BW_UNSURE_FLAGS : 0;

    return (BwEvent){.kind = kind,
                     .time = here.time,
                     .rip = here.rip,
                     .cpu = bw_vcpu->number,
                     .landmark = bw_landmark(bw_env->regs, ignored)};
}
