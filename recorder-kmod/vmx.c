// SPDX-License-Identifier: GPL-2.0-or-later
/* Trapping RDTSC and RDTSCP on Intel, where one control covers both. */
#include "backwalk.h"

#include <asm/asm.h>
#include <asm/vmx.h>

/*
 * These fail where there is no current VMCS, as with Hyper-V's enlightened one, and fault once a
 * reboot has turned VMX off.
 */
static bool read_controls(unsigned long *controls)
{
	bool done = false;

	asm volatile("1: vmread %[field], %[controls]\n"
		     "seta %[done]\n"
		     "2:\n"
		     _ASM_EXTABLE(1b, 2b)
		     : [controls] "=r" (*controls), [done] "+q" (done)
		     : [field] "r" ((unsigned long)CPU_BASED_VM_EXEC_CONTROL)
		     : "cc");
	return done;
}

static bool write_controls(unsigned long controls)
{
	bool done = false;

	asm volatile("1: vmwrite %[controls], %[field]\n"
		     "seta %[done]\n"
		     "2:\n"
		     _ASM_EXTABLE(1b, 2b)
		     : [done] "+q" (done)
		     : [controls] "r" (controls),
		       [field] "r" ((unsigned long)CPU_BASED_VM_EXEC_CONTROL)
		     : "cc");
	return done;
}

static bool vmx_arm(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	unsigned long controls;

	if (!read_controls(&controls))
		return false;
	return controls & CPU_BASED_RDTSC_EXITING ||
	       write_controls(controls | CPU_BASED_RDTSC_EXITING);
}

static void vmx_disarm(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	unsigned long controls;

	/* A nested guest's VMCS was never armed, and its controls are not ours to change. */
	if (!bw_runs_nested_guest(vcpu) && read_controls(&controls))
		write_controls(controls & ~CPU_BASED_RDTSC_EXITING);
}

static enum bw_tsc_read vmx_classify(struct kvm_vcpu *vcpu, u32 exit_reason)
{
	switch ((u16)exit_reason) {
	case EXIT_REASON_RDTSC:
		return BW_RDTSC;
	case EXIT_REASON_RDTSCP:
		return BW_RDTSCP;
	default:
		return BW_NO_TSC_READ;
	}
}

const struct bw_vendor bw_vmx = {
	.arm = vmx_arm,
	.disarm = vmx_disarm,
	.classify = vmx_classify,
};
