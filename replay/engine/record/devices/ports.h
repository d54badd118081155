/* The CPU's accesses to QEMU's ports, with a cache of which device has which. */
#pragma once

#include "engine/format/event.h"

void bw_ports_start(void);

/* Carries out a port read or a port write. A read gets its value. */
void bw_ports_access(BwEvent *access);
