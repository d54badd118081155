/*
 * The microvm board has no HPET and no ACPI timer, and a recorded guest has no kvmclock. Linux then
 * often fails to measure its TSC, and waits for ever for a tick. So its command line gets the rate.
 */
#pragma once

void bw_tell_linux_tsc_rate(MachineState *machine);
