// SPDX-License-Identifier: GPL-2.0-or-later
/* The run loop of a recorded vCPU: what happens at KVM_RUN, at each entry and at each exit. */
#include "backwalk.h"

/* Returns the error with which KVM_RUN must return now, or 0 if the guest may go on. */
static int reason_to_leave(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	/* It would halt inside the kernel, and deliver interrupts that nobody logs. */
	if (vcpu->arch.apic)
		bw_break(session, "the VM has an in-kernel interrupt controller");
	if (bw_runs_nested_guest(vcpu))
		bw_break(session, "the guest started a guest of its own");

	if (session->broken)
		return -EIO;
	if (READ_ONCE(session->detaching) || session->lacks_spares ||
	    bw_ring_nearly_full(&session->ring))
		return -EINTR;
	return 0;
}

static int interrupt_run(struct kvm_vcpu *vcpu)
{
	vcpu->run->exit_reason = KVM_EXIT_INTR;
	return -EINTR;
}

static int fail_run(struct kvm_vcpu *vcpu)
{
	return -EIO;
}

void bw_before_run(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call)
{
	int err;

	/* KVM lets nobody change CPUID after the first entry. */
	if (session->log_paging && vcpu->arch.last_vmentry_cpu == -1 && bw_offers_more_paging(vcpu))
		bw_break(session, "the guest's CPUID offers PCID, INVPCID or protection keys");
	session->lacks_spares = false;
	err = reason_to_leave(session, vcpu);
	if (xchg(&session->ring.control->empty_tlb, 0))
		session->paging.starts_afresh = true;
	if (err)
		bw_divert(call, err == -EINTR ? interrupt_run : fail_run);
}

/* KVM rewrites its intercepts from copies that lack ours, so they are set at every entry. */
void bw_trace_entry(void *unused, struct kvm_vcpu *vcpu)
{
	struct bw_session *session = bw_session_of(vcpu->kvm);

	if (!session || bw_runs_nested_guest(vcpu))
		return;
	if (!bw_vendor->arm(session, vcpu))
		return bw_break(session, "cannot confirm the layout of KVM's vCPU");
	if (!session->log_paging || !bw_follow_mode(session, vcpu))
		return;
	if (session->paging.copies.cpu_is_stale)
		bw_kvm.ops->flush_tlb_guest(vcpu);
	session->paging.copies.cpu_is_stale = false;
	session->shows_copies = true;
	bw_vendor->show_copies(session, vcpu);
}

static void hide_copies(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	if (session->shows_copies)
		bw_vendor->hide_copies(vcpu);
	session->shows_copies = false;
}

/* Some exits never reach the exit handler, and a failed entry does not reach this. */
void bw_trace_exit(void *unused, struct kvm_vcpu *vcpu)
{
	struct bw_session *session = bw_session_of(vcpu->kvm);

	if (session)
		hide_copies(session, vcpu);
}

static struct bw_exit classify_exit(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	const struct bw_exit not_ours = { BW_NOT_OURS, .left_to_kvm = true };
	struct bw_exit_info info;
	struct bw_exit exit;

	if (bw_runs_nested_guest(vcpu))
		return not_ours;
	bw_kvm.ops->get_exit_info(vcpu, &info.reason, &info.first, &info.second, &info.interruption,
				  &info.error_code);
	exit = bw_vendor->classify(vcpu, &info);
	/* Where this host is itself a guest, its own host sends notices as page faults. */
	if (exit.kind == BW_PAGE_FAULT && (!session->log_paging || vcpu->arch.apf.host_apf_flags))
		return not_ours;
	return exit.kind ? exit : not_ours;
}

static int move_cr3(struct kvm_vcpu *vcpu, const struct bw_exit *exit)
{
	int is_32_bit, is_64_bit;
	unsigned long width, value;

	bw_kvm.ops->get_cs_db_l_bits(vcpu, &is_32_bit, &is_64_bit);
	width = is_64_bit && vcpu->arch.efer & EFER_LMA ? ULONG_MAX : U32_MAX;
	if (exit->kind == BW_CR3_READ) {
		bw_set_register(vcpu, exit->operand, vcpu->arch.cr3 & width);
		return kvm_skip_emulated_instruction(vcpu);
	}
	bw_fetch_register(vcpu, exit->operand);
	value = vcpu->arch.regs[exit->operand] & width;
	return kvm_complete_insn_gp(vcpu, kvm_set_cr3(vcpu, value));
}

static int complete_exit(struct bw_session *session, struct kvm_vcpu *vcpu,
			 const struct bw_exit *exit)
{
	switch (exit->kind) {
	case BW_PAGE_FAULT:
		bw_serve_fault(session, vcpu, exit->address, exit->error_code);
		return 1;
	case BW_CR3_READ:
	case BW_CR3_WRITE:
		return move_cr3(vcpu, exit);
	default:
		return bw_complete_tsc_read(session, vcpu, exit->kind);
	}
}

static bool has_faulted(const struct kvm_vcpu *vcpu)
{
	return vcpu->arch.exception.pending && vcpu->arch.exception.vector != DB_VECTOR;
}

/* As KVM's own handler: positive to enter the guest again, otherwise what KVM_RUN returns. */
static int handle_exit(struct kvm_vcpu *vcpu, enum exit_fastpath_completion fastpath)
{
	struct bw_session *session = bw_session_of(vcpu->kvm);
	struct backwalk_record before;
	struct bw_exit exit;
	int result, err;

	hide_copies(session, vcpu);
	exit = classify_exit(session, vcpu);
	/* KVM may make the page writable even for a read. */
	if (exit.kind == BW_NESTED_FAULT)
		bw_save_page(session, vcpu, exit.address);
	if (exit.kind == BW_CR3_WRITE) {
		before = (struct backwalk_record){};
		bw_stamp(vcpu, &before);
	}

	/* Even for an exit that is not KVM's, its bookkeeping, such as reading CR0, must run. */
	session->leave_after_tsc = false;
	session->in_exit_handler = true;
	result = bw_kvm.ops->handle_exit(vcpu,
					 exit.left_to_kvm ? fastpath : EXIT_FASTPATH_EXIT_HANDLED);
	session->in_exit_handler = false;
	if (!exit.left_to_kvm && result > 0)
		result = complete_exit(session, vcpu, &exit);
	if (exit.kind == BW_CR3_WRITE && result > 0 && !has_faulted(vcpu) &&
	    session->paging.copies.mode.levels)
		bw_fill_on_new_root(session, vcpu, &before, true);

	err = reason_to_leave(session, vcpu);
	if (err == -EIO)
		return err;
	if (result <= 0)
		return result;
	if (session->leave_after_tsc)
		WRITE_ONCE(session->ring.control->left_after_tsc, 1);
	return err || session->leave_after_tsc ? interrupt_run(vcpu) : result;
}

void bw_before_exit(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call)
{
	if (!session->in_exit_handler)
		bw_divert(call, handle_exit);
}
