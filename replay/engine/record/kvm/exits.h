/* What the guest asks of the outside under KVM: by an exit, or through the module's ring. */
#pragma once

void bw_kvm_log_ring(void);

/*
 * Carries out the port, MMIO or MSR access that KVM_RUN ended with. Returns whether it is logged.
 */
bool bw_kvm_serve_access(void);

/* CR8 is the APIC's, and KVM has only a copy while the guest runs. */
void bw_kvm_lend_cr8(void);
void bw_kvm_take_back_cr8(void);

/* The next interval's log must say what CR8 is. */
void bw_kvm_forget_cr8(void);
