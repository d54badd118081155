/* The calls that the patches make into hotplug.c. Each returns whether it has done the work. */
#pragma once

bool bw_on_eject(CPUState *cpu);
bool bw_on_cpu_removed(CPUState *cpu);
