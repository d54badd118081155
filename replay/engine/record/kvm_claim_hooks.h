/* What the plain emulator tells a tool that probes it through `backwalk-qemu`. */
#pragma once

/* Whether to answer as if KVM were enabled. pyext/standin/probes.py sets the variable. */
static inline bool bw_claims_kvm(void)
{
    return getenv("BACKWALK_CLAIM_KVM");
}
