/* The recorder's driver: passes the CPU's accesses to QEMU's devices, and logs what comes back. */
#pragma once

#include "engine/machine/driver.h"

extern const BwDriver bw_bus_driver;

/* Takes stock of the board's RAM and memory map, once it is built and reset. */
void bw_bus_start(void);

/*
 * Brackets code that changes the machine between two steps. Whatever it did to RAM, the memory map
 * or the CPU is logged as one step.
 */
void bw_bus_begin_outside(void);
void bw_bus_end_outside(void);

/* Logs something that a device has done, in the step that devices are running in. */
void bw_bus_log(BwEventKind kind, uint64_t address, uint64_t value, const void *data, size_t size);

/* Before the guest runs. The function gets the last word in each such step. */
void bw_bus_call_when_devices_are_done(void (*function)(bool in_own_step));

/* How often that has changed the running CPU. */
unsigned bw_bus_resets(void);
/* Whether this device has RAM or ROM in the recording, which keeps it from being freed. */
bool bw_bus_keeps_memory_of(const Object *owner);
