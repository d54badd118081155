// SPDX-License-Identifier: GPL-2.0-or-later
/* RDTSC and RDTSCP, whether they exit or KVM's emulator runs them. */
#include "backwalk.h"

static u64 read_and_log(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	struct backwalk_record record = {
		.kind = BACKWALK_TSC,
		.value = kvm_read_l1_tsc(vcpu, rdtsc_ordered()),
	};

	bw_log(session, vcpu, &record);
	session->leave_after_tsc = READ_ONCE(session->ring.control->leave_after_tsc);
	return record.value;
}

static bool is_forbidden(struct kvm_vcpu *vcpu)
{
	if (vcpu->arch.cr4_guest_owned_bits & X86_CR4_TSD)
		bw_fetch_register(vcpu, VCPU_EXREG_CR4);
	return vcpu->arch.cr4 & X86_CR4_TSD && bw_kvm.ops->get_cpl(vcpu);
}

/* Does what the instruction would have done. Returns as an exit handler does. */
int bw_complete_tsc_read(struct bw_session *session, struct kvm_vcpu *vcpu, enum bw_exit_kind read)
{
	u64 tsc, aux = 0;

	if (read == BW_UNREADABLE) {
		bw_break(session, "cannot read the instruction that asked for the TSC");
		return -EIO;
	}
	if (read == BW_RDTSCP &&
	    (!bw_offers_rdtscp(vcpu) || kvm_get_msr(vcpu, MSR_TSC_AUX, &aux))) {
		kvm_queue_exception(vcpu, UD_VECTOR);
		return 1;
	}
	if (is_forbidden(vcpu)) {
		kvm_queue_exception_e(vcpu, GP_VECTOR, 0);
		return 1;
	}

	bw_fill_after_fault(session, vcpu);
	tsc = read_and_log(session, vcpu);
	bw_set_register(vcpu, VCPU_REGS_RAX, lower_32_bits(tsc));
	bw_set_register(vcpu, VCPU_REGS_RDX, upper_32_bits(tsc));
	if (read == BW_RDTSCP)
		bw_set_register(vcpu, VCPU_REGS_RCX, lower_32_bits(aux));
	return kvm_skip_emulated_instruction(vcpu);
}

static int get_tsc_for_emulator(void *context, u32 msr, u64 *value)
{
	struct kvm_vcpu *vcpu = kvm_get_running_vcpu();
	struct bw_session *session = bw_session_of(vcpu->kvm);

	*value = read_and_log(session, vcpu);
	if (session->leave_after_tsc)
		bw_stop_emulating(vcpu);
	return 0;
}

/*
 * emulator_get_msr(context, msr, value). Only RDTSC asks it for the TSC, once its checks have
 * passed and nothing can fail any more. RDMSR takes another way, through the MSR filter.
 */
void bw_before_get_msr(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call)
{
	if ((u32)regs_get_kernel_argument(call, 1) == MSR_IA32_TSC)
		bw_divert(call, get_tsc_for_emulator);
}
