/* Keeps the engine's list of CPUs in step with the board's, as CPUs are plugged and unplugged. */
#pragma once

/* Adopts the CPUs that the board starts with, and returns the model that they all get. */
GBytes *bw_hotplug_start(void);

/* Adopts those that the monitor has added since. */
void bw_hotplug_adopt_new(void);

/* The number of a CPU that the guest has ejected and that is still there, or else -1. */
int bw_hotplug_ejected(void);

/* Removes that CPU, which must not be the running one. The caller holds the BQL. */
void bw_hotplug_remove(unsigned number);
