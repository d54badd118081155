/* The guest's CPU model: what the user asked for, that TCG and this host both have. */
#pragma once

/* Narrows QEMU's model down to that, and gives KVM its CPUID table. */
void bw_kvm_settle_features(void);
