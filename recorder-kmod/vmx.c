// SPDX-License-Identifier: GPL-2.0-or-later
/* The module's exits and its CR3, on Intel. */
#include "backwalk.h"

#include <asm/asm.h>
#include <asm/vmx.h>

#define PAGING_EXITS \
	(CPU_BASED_CR3_LOAD_EXITING | CPU_BASED_CR3_STORE_EXITING | CPU_BASED_INVLPG_EXITING)
#define PAE_TOP_ENTRIES 4

/* The qualification of an exit for a control register, without the operand. */
#define MOVE_TO_CR3 0x03
#define MOVE_FROM_CR3 0x13

/*
 * These fail where there is no current VMCS, as with Hyper-V's enlightened one, and fault once a
 * reboot has turned VMX off.
 */
static bool read_field(unsigned long field, unsigned long *value)
{
	bool done = false;

	asm volatile("1: vmread %[field], %[value]\n"
		     "seta %[done]\n"
		     "2:\n"
		     _ASM_EXTABLE(1b, 2b)
		     : [value] "=r" (*value), [done] "+q" (done)
		     : [field] "r" (field)
		     : "cc");
	return done;
}

static bool write_field(unsigned long field, unsigned long value)
{
	bool done = false;

	asm volatile("1: vmwrite %[value], %[field]\n"
		     "seta %[done]\n"
		     "2:\n"
		     _ASM_EXTABLE(1b, 2b)
		     : [done] "+q" (done)
		     : [value] "r" (value), [field] "r" (field)
		     : "cc");
	return done;
}

static bool assign_bits(unsigned long field, unsigned long bits, bool on)
{
	unsigned long old, new;

	if (!read_field(field, &old))
		return false;
	new = on ? old | bits : old & ~bits;
	return new == old || write_field(field, new);
}

/* Where the guest owns a bit of CR0 or CR4, it writes that with no exit. */
static bool intercept_paging(struct kvm_vcpu *vcpu, bool on)
{
	return assign_bits(CPU_BASED_VM_EXEC_CONTROL, PAGING_EXITS, on) &&
	       assign_bits(EXCEPTION_BITMAP, BIT(PF_VECTOR), on) &&
	       assign_bits(CR0_GUEST_HOST_MASK, X86_CR0_WP & vcpu->arch.cr0_guest_owned_bits, on) &&
	       assign_bits(CR4_GUEST_HOST_MASK, X86_CR4_PGE & vcpu->arch.cr4_guest_owned_bits, on);
}

/* Without the first, KVM swaps CR3 itself. With the second, it filters the page faults. */
static bool leaves_paging_to_us(void)
{
	unsigned long controls, filter;

	return read_field(SECONDARY_VM_EXEC_CONTROL, &controls) &&
	       controls & SECONDARY_EXEC_UNRESTRICTED_GUEST &&
	       read_field(PAGE_FAULT_ERROR_CODE_MASK, &filter) && !filter;
}

static bool vmx_arm(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	if (!assign_bits(CPU_BASED_VM_EXEC_CONTROL, CPU_BASED_RDTSC_EXITING, true))
		return false;
	if (session->log_paging && !leaves_paging_to_us())
		bw_break(session,
			 "kvm-intel needs unrestricted_guest=1 and allow_smaller_maxphyaddr=0");
	return !session->log_paging || (!session->broken && intercept_paging(vcpu, true));
}

static void vmx_disarm(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	assign_bits(CPU_BASED_VM_EXEC_CONTROL, CPU_BASED_RDTSC_EXITING, false);
	if (session->log_paging && leaves_paging_to_us())
		intercept_paging(vcpu, false);
}

static void vmx_show_copies(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	const struct bw_copies *copies = &session->paging.copies;
	int i;

	write_field(GUEST_CR3, BACKWALK_COPIES_ADDRESS);
	if (!copies->mode.write_protect)
		assign_bits(GUEST_CR0, X86_CR0_WP, true);
	for (i = 0; copies->mode.levels == 3 && i < PAE_TOP_ENTRIES; i++)
		write_field(GUEST_PDPTR0 + 2 * i, bw_entry_at(&copies->mode, copies->own, i));
}

static void vmx_hide_copies(struct kvm_vcpu *vcpu)
{
	struct bw_mode mode = bw_mode_of(vcpu);
	int i;

	write_field(GUEST_CR3, vcpu->arch.cr3);
	if (!mode.write_protect)
		assign_bits(GUEST_CR0, X86_CR0_WP, false);
	for (i = 0; mode.levels == 3 && i < PAE_TOP_ENTRIES; i++)
		write_field(GUEST_PDPTR0 + 2 * i, vcpu->arch.walk_mmu->pdptrs[i]);
}

static struct bw_exit vmx_classify(struct kvm_vcpu *vcpu, const struct bw_exit_info *info)
{
	const u32 page_fault = INTR_INFO_VALID_MASK | INTR_TYPE_HARD_EXCEPTION | PF_VECTOR;
	const u32 which = INTR_INFO_VALID_MASK | INTR_INFO_INTR_TYPE_MASK | INTR_INFO_VECTOR_MASK;
	enum kvm_reg operand = (info->first & CONTROL_REG_ACCESS_REG) >> 8;
	u8 move = info->first & (CONTROL_REG_ACCESS_NUM | CONTROL_REG_ACCESS_TYPE);
	unsigned long address;

	switch ((u16)info->reason) {
	case EXIT_REASON_RDTSC:
		return (struct bw_exit){ BW_RDTSC };
	case EXIT_REASON_RDTSCP:
		return (struct bw_exit){ BW_RDTSCP };
	case EXIT_REASON_EXCEPTION_NMI:
		if ((info->interruption & which) == page_fault)
			return (struct bw_exit){ BW_PAGE_FAULT, .address = info->first,
						 .error_code = info->error_code };
		break;
	case EXIT_REASON_EPT_VIOLATION:
		if (read_field(GUEST_PHYSICAL_ADDRESS, &address))
			return (struct bw_exit){ BW_NESTED_FAULT, .left_to_kvm = true,
						 .address = address };
		break;
	case EXIT_REASON_CR_ACCESS:
		/* KVM's own handler would warn, since it never asks for these. */
		if (move == MOVE_TO_CR3 || move == MOVE_FROM_CR3)
			return (struct bw_exit){ move == MOVE_TO_CR3 ? BW_CR3_WRITE : BW_CR3_READ,
						 .operand = operand };
	}
	return (struct bw_exit){ BW_NOT_OURS };
}

const struct bw_vendor bw_vmx = {
	.arm = vmx_arm,
	.disarm = vmx_disarm,
	.show_copies = vmx_show_copies,
	.hide_copies = vmx_hide_copies,
	.classify = vmx_classify,
};
