// SPDX-License-Identifier: GPL-2.0-or-later
/* The module's exits and its CR3, on AMD. */
#include "backwalk.h"

#include <linux/mem_encrypt.h>
#include <asm/svm.h>

#include "kvm_private.h"

/* Each bit of the VMCB's clean field lets the CPU keep its copy of some fields. */
#define CLEAN_INTERCEPTS BIT(0)
#define CLEAN_CONTROL_REGISTERS BIT(5)

#define LONGEST_INSTRUCTION 15
#define OPCODE_ESCAPE 0x0f
#define OPCODE_RDTSC 0x31

/* Four fields that must agree with each other confirm the layout before any is followed. */
static struct vmcb_control_area *control_area(struct kvm_vcpu *vcpu)
{
	struct svm_vcpu *svm = container_of(vcpu, struct svm_vcpu, vcpu);

	if (svm->active != &svm->own || svm->active_vmcb != svm->own.vmcb ||
	    !virt_addr_valid(svm->own.vmcb) || __pa(svm->own.vmcb) != __sme_clr(svm->own.physical))
		return NULL;
	return &svm->own.vmcb->control;
}

/* Returns whether that changed anything. */
static bool set_intercept(struct vmcb_control_area *control, unsigned int intercept, bool on)
{
	u32 *word = &control->intercepts[intercept / 32];
	u32 bit = BIT(intercept % 32);

	if (!!(*word & bit) == on)
		return false;
	*word ^= bit;
	control->clean &= ~CLEAN_INTERCEPTS;
	return true;
}

static void intercept_paging(struct vmcb_control_area *control, bool on)
{
	set_intercept(control, INTERCEPT_EXCEPTION_OFFSET + PF_VECTOR, on);
	set_intercept(control, INTERCEPT_CR3_READ, on);
	set_intercept(control, INTERCEPT_CR3_WRITE, on);
	set_intercept(control, INTERCEPT_INVLPG, on);
}

static bool svm_arm(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	struct vmcb_control_area *control = control_area(vcpu);

	if (!control)
		return false;
	set_intercept(control, INTERCEPT_RDTSC, true);
	if (set_intercept(control, INTERCEPT_RDTSCP, true))
		session->armed_rdtscp = true;
	if (session->log_paging)
		intercept_paging(control, true);
	return true;
}

static void svm_disarm(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	struct vmcb_control_area *control = control_area(vcpu);

	if (!control)
		return;
	set_intercept(control, INTERCEPT_RDTSC, false);
	if (session->armed_rdtscp)
		set_intercept(control, INTERCEPT_RDTSCP, false);
	if (session->log_paging)
		intercept_paging(control, false);
}

static struct vmcb *confirmed_vmcb(struct kvm_vcpu *vcpu)
{
	return container_of(vcpu, struct svm_vcpu, vcpu)->own.vmcb;
}

static void svm_show_copies(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	struct vmcb *vmcb = confirmed_vmcb(vcpu);

	vmcb->save.cr3 = BACKWALK_COPIES_ADDRESS;
	vmcb->control.clean &= ~CLEAN_CONTROL_REGISTERS;
	/* KVM serves these two, and turns them off again when the guest writes CR0. */
	if (!session->paging.copies.mode.write_protect) {
		vmcb->save.cr0 |= X86_CR0_WP;
		set_intercept(&vmcb->control, INTERCEPT_CR0_READ, true);
		set_intercept(&vmcb->control, INTERCEPT_CR0_WRITE, true);
	}
}

static void svm_hide_copies(struct kvm_vcpu *vcpu)
{
	struct vmcb *vmcb = confirmed_vmcb(vcpu);

	vmcb->save.cr3 = vcpu->arch.cr3;
	vmcb->save.cr0 &= vcpu->arch.cr0 | ~X86_CR0_WP;
	vmcb->control.clean &= ~CLEAN_CONTROL_REGISTERS;
}

/* The CPU has just fetched these bytes, so the same walk faults on none and sets no new bit. */
static enum bw_exit_kind decode(struct kvm_vcpu *vcpu)
{
	u64 access = PFERR_FETCH_MASK | (bw_kvm.ops->get_cpl(vcpu) == 3 ? PFERR_USER_MASK : 0);
	struct kvm_mmu *mmu = vcpu->arch.walk_mmu;
	gva_t rip = kvm_get_linear_rip(vcpu);
	gpa_t physical = INVALID_GPA;
	bool escaped = false;
	u8 byte;
	int i;

	for (i = 0; i < LONGEST_INSTRUCTION; i++, physical++) {
		if (!i || PAGE_ALIGNED(rip + i))
			physical = mmu->gva_to_gpa(vcpu, mmu, rip + i, access, NULL);
		if (physical == INVALID_GPA || kvm_vcpu_read_guest(vcpu, physical, &byte, 1))
			break;
		if (escaped)
			return byte == OPCODE_RDTSC ? BW_RDTSC : BW_RDTSCP;
		escaped = byte == OPCODE_ESCAPE;
	}
	return BW_UNREADABLE;
}

static struct bw_exit svm_classify(struct kvm_vcpu *vcpu, const struct bw_exit_info *info)
{
	switch (info->reason) {
	case SVM_EXIT_RDTSCP:
		return (struct bw_exit){ BW_RDTSCP };
	case SVM_EXIT_RDTSC:
		/* QEMU's emulated SVM, which has no next-RIP, gives this for RDTSCP as well. */
		if (!boot_cpu_has(X86_FEATURE_NRIPS))
			return (struct bw_exit){ decode(vcpu) };
		return (struct bw_exit){ BW_RDTSC };
	case SVM_EXIT_EXCP_BASE + PF_VECTOR:
		return (struct bw_exit){ BW_PAGE_FAULT, .address = info->second,
					 .error_code = info->first };
	case SVM_EXIT_NPF:
		return (struct bw_exit){ BW_NESTED_FAULT, .left_to_kvm = true,
					 .address = info->second };
	case SVM_EXIT_WRITE_CR3:
		return (struct bw_exit){ BW_CR3_WRITE, .left_to_kvm = true };
	default:
		return (struct bw_exit){ BW_NOT_OURS };
	}
}

const struct bw_vendor bw_svm = {
	.arm = svm_arm,
	.disarm = svm_disarm,
	.show_copies = svm_show_copies,
	.hide_copies = svm_hide_copies,
	.classify = svm_classify,
};
