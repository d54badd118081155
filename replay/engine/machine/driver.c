#include "engine/qemu.h"

#include "engine/machine/driver.h"
#include "engine/machine/landmark.h"
#include "engine/machine/vcpu.h"

bool bw_active, bw_on_hardware;
const BwDriver *bw_driver;

uint64_t bw_input(BwEventKind kind, uint64_t address, unsigned size, uintptr_t ra)
{
    BwEvent event = bw_event_here(kind, ra);

    if (bw_driver->before_device && (kind == BW_PORT_READ || kind == BW_MMIO_READ)) {
        bw_driver->before_device(ra);
    }
    event.address = address;
    event.size = size;
    bw_driver->input(&event);
    return event.value;
}

void bw_output(BwEventKind kind, uint64_t address, unsigned size, uint64_t value, uintptr_t ra)
{
    BwEvent event = bw_event_here(kind, ra);

    if (bw_driver->before_device) {
        bw_driver->before_device(ra);
    }
    event.address = address;
    event.size = size;
    event.value = value;
    bw_driver->output(&event);
}
