/*
 * The CPU that made a KVM recording. Much of what a guest gets depends on that CPU and not on the
 * guest's CPUID, so the recorder probes it, and stores what it finds as facts.
 */
#pragma once

#include "engine/machine/hardware/hooks.h"

/* Its vendor, model and name, and a hash of some results that differ between CPUs. */
const char *bw_host_name(void);

/* Makes the machine behave as the CPU that this process runs on. */
void bw_host_adopt(void);
/* Makes it behave as a recording says. */
void bw_host_assume(const char *name, uint64_t traits);

/* The name of the CPU that this process runs on, or NULL if that is the one assumed or none is. */
const char *bw_other_host_name(void);

/* Whether this process's CPU gives an instruction the result that the assumed one gave. */
bool bw_host_can_be_asked(bool result_varies);
