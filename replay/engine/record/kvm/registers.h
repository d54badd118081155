/* Moves the CPU's state between KVM and QEMU's CPU, in the form that TCG would hold it in. */
#pragma once

/* Lists the MSRs that KVM holds, and returns their number. The rest live in QEMU's CPU. */
size_t bw_kvm_own_msrs(uint32_t *indexes);

/* RIP and the general registers, as KVM_RUN last returned them. */
void bw_kvm_pull_exit_registers(void);

/* Those, the flags, and the segment and control registers. False while an event is in delivery. */
bool bw_kvm_pull_position(void);

void bw_kvm_pull_vectors(void);
void bw_kvm_pull_all(void);

void bw_kvm_push_general(void);

/* Gives KVM all of the state if QEMU's CPU was reset since the last call, or at the first. */
void bw_kvm_push_after_reset(void);
