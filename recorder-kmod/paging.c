// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The MMU's writes and the guest's page faults.
 *
 * KVM's walker announces an A or D bit by a tracepoint, and then tries a compare-and-exchange. It
 * skips that for a table in ROM, and starts the walk again if the entry has changed, as an entry
 * does that serves at two levels. Only after a success does it mark the table's page dirty, and it
 * does so at once. That call is therefore what logs the bits.
 */
#include "backwalk.h"

/* How KVM's private struct x86_exception begins. */
struct raised_exception {
	u8 vector;
	bool has_error_code;
	u16 error_code;
	bool nested;
	u64 address;
};

static void announce(unsigned long table, unsigned int index, unsigned int size, u32 bit)
{
	gpa_t address = gfn_to_gpa(table) + index * size;
	struct bw_session *session = bw_running_session();

	if (!session || !session->log_paging)
		return;
	if (session->announced.address != address)
		session->announced.bits = 0;
	session->announced.address = address;
	session->announced.size = size;
	session->announced.bits |= bit;
}

void bw_trace_accessed(void *unused, unsigned long table, unsigned int index, unsigned int size)
{
	announce(table, index, size, BACKWALK_ACCESSED);
}

void bw_trace_dirty(void *unused, unsigned long table, unsigned int index, unsigned int size)
{
	announce(table, index, size, BACKWALK_DIRTY);
}

/* The walker reads entries again, so a write that is still unconfirmed did not happen. */
void bw_trace_paging_element(void *unused, u64 entry, int level)
{
	struct bw_session *session = bw_running_session();

	if (session)
		session->announced.bits = 0;
}

static void log_bit(struct bw_session *session, struct kvm_vcpu *vcpu, u32 bit)
{
	struct backwalk_record record = {
		.kind = BACKWALK_MMU,
		.size = session->announced.size,
		.address = session->announced.address,
		.value = bit,
	};

	bw_log(session, vcpu, &record);
}

/* kvm_vcpu_mark_page_dirty(vcpu, gfn) */
void bw_before_mark_dirty(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call)
{
	struct bw_announced *announced = &session->announced;

	if (gpa_to_gfn(announced->address) == regs_get_kernel_argument(call, 1)) {
		if (announced->bits & BACKWALK_ACCESSED)
			log_bit(session, vcpu, BACKWALK_ACCESSED);
		if (announced->bits & BACKWALK_DIRTY)
			log_bit(session, vcpu, BACKWALK_DIRTY);
	}
	announced->bits = 0;
}

/*
 * mmu_try_to_unsync_pages(kvm, slot, gfn, can_unsync, prefetch). Without can_unsync a shadowed
 * table stays write-protected, and each store to it drops the translations behind the entry.
 */
void bw_before_unsync(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call)
{
	if (session->log_paging)
		call->cx = false;
}

/* kvm_inject_page_fault(vcpu, fault) raises a fault once, however often its delivery is tried. */
void bw_before_fault(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call)
{
	const struct raised_exception *fault = (void *)regs_get_kernel_argument(call, 1);
	struct backwalk_record record = {
		.kind = BACKWALK_FAULT,
		.address = fault->address,
		.value = fault->error_code,
	};

	if (!session->log_paging)
		return;
	if (fault->vector == PF_VECTOR && fault->has_error_code)
		bw_log(session, vcpu, &record);
	else
		bw_break(session, "cannot confirm the layout of KVM's page faults");
}
