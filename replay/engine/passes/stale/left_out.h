/*
 * Shows that an interrupt did not go to a CPU, where its logical destination does not say. A replay
 * has no APIC, so this goes by the interrupts that the CPU takes in the log.
 */
#pragma once

#include "engine/machine/vcpu.h"

/* Whether the CPU accepts interrupts now, runs again, and yet never takes this vector again. */
bool bw_is_left_out(const BwVcpu *vcpu, uint8_t vector, uint64_t sent);
