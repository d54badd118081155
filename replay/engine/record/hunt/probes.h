/* Adds the calls by which sharing.h sees each load and store, and knows what the boot has run. */
#pragma once

#include "engine/machine/observer.h"

/* They must be in place from power-on. Blocks get calls only while the probes are on. */
extern const BwProbes bw_hunt_probes;

void bw_hunt_probes_end_boot(void);

void bw_hunt_probes_turn(bool on);
