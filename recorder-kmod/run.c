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
	if (session->log_paging && vcpu->kvm->stat.mmu_unsync)
		bw_break(session, "KVM let a shadow page go out of sync");

	if (session->broken)
		return -EIO;
	if (READ_ONCE(session->detaching) || bw_ring_nearly_full(&session->ring))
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
	int err = reason_to_leave(session, vcpu);

	if (err)
		bw_divert(call, err == -EINTR ? interrupt_run : fail_run);
}

/* KVM rewrites its intercepts from copies that lack ours, so they are set at every entry. */
void bw_trace_entry(void *unused, struct kvm_vcpu *vcpu)
{
	struct bw_session *session = bw_session_of(vcpu->kvm);

	if (session && !bw_vendor->arm(session, vcpu))
		bw_break(session, "cannot confirm the layout of KVM's vCPU");
}

static enum bw_tsc_read classify_exit(struct kvm_vcpu *vcpu)
{
	u32 reason, interruption, error_code;
	u64 info1, info2;

	bw_kvm.ops->get_exit_info(vcpu, &reason, &info1, &info2, &interruption, &error_code);
	return bw_vendor->classify(vcpu, reason);
}

/* As KVM's own handler: positive to enter the guest again, otherwise what KVM_RUN returns. */
static int handle_exit(struct kvm_vcpu *vcpu, enum exit_fastpath_completion fastpath)
{
	struct bw_session *session = bw_session_of(vcpu->kvm);
	enum bw_tsc_read read = classify_exit(vcpu);
	int result, err;

	/* KVM has no handler for a TSC exit, but its bookkeeping, such as reading CR0, must run. */
	session->leave_after_tsc = false;
	session->in_exit_handler = true;
	result = bw_kvm.ops->handle_exit(vcpu, read ? EXIT_FASTPATH_EXIT_HANDLED : fastpath);
	session->in_exit_handler = false;
	if (read && result > 0)
		result = bw_complete_tsc_read(session, vcpu, read);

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
