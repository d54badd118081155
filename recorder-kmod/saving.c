// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Copy-on-write for checkpoints: saves a page that the recorder still needs before anything writes
 * to it. KVM's dirty log write-protects the pages, so the guest's own store exits first.
 *
 * All that this reads and writes is the recorder's own memory, through its user addresses.
 */
#include "backwalk.h"

#include <linux/uaccess.h>

/* Returns 1 if the cell was taken already, 0 if not, or a negative error. */
static long fill_cell(u64 __user *cell, u64 spare)
{
	u64 old = 0;

	if (!IS_ALIGNED((unsigned long)cell, sizeof(*cell)) ||
	    !user_access_begin(cell, sizeof(*cell)))
		return -EFAULT;
	unsafe_try_cmpxchg_user(cell, &old, spare, fault);
	user_access_end();
	return old != 0;
fault:
	user_access_end();
	return -EFAULT;
}

static int copy_page_in_user(void __user *to, const void __user *from)
{
	if (!access_ok(to, PAGE_SIZE) || !access_ok(from, PAGE_SIZE))
		return -EFAULT;
	barrier_nospec();
	return copy_user_generic((__force void *)to, (__force const void *)from, PAGE_SIZE);
}

static int save(struct bw_session *session, struct kvm_vcpu *vcpu,
		struct backwalk_saving __user *saving, u64 page)
{
	u64 ram, size, waiting, cell, count, spare;
	u64 __user *place;
	long was_taken;

	if (get_user(ram, &saving->ram) || get_user(size, &saving->size) ||
	    get_user(waiting, &saving->waiting))
		return -EFAULT;
	if (page - ram >= size)
		return 0;
	place = (u64 __user *)u64_to_user_ptr(waiting) + PFN_DOWN(page - ram);
	if (get_user(cell, place))
		return -EFAULT;
	if (!cell)
		return 0;

	if (get_user(count, &saving->spare_count) || count - 1 >= BACKWALK_MOST_SPARES ||
	    get_user(spare, &saving->spares[count - 1]) ||
	    copy_page_in_user(u64_to_user_ptr(spare), u64_to_user_ptr(page)))
		return -EFAULT;
	was_taken = fill_cell(u64_to_user_ptr(cell), spare);
	if (was_taken < 0)
		return was_taken;
	if (count <= BACKWALK_FEWEST_SPARES) {
		session->lacks_spares = true;
		bw_stop_emulating(vcpu);
	}
	return put_user(count - !was_taken, &saving->spare_count) ?: put_user(0, place);
}

/* It must precede each write to the guest's memory. It may sleep. */
void bw_save_page(struct bw_session *session, struct kvm_vcpu *vcpu, gpa_t address)
{
	u64 saving = READ_ONCE(session->ring.control->saving);
	const struct kvm_memory_slot *slot;
	gfn_t frame = gpa_to_gfn(address);

	slot = saving ? __gfn_to_memslot(kvm_memslots(vcpu->kvm), frame) : NULL;
	if (!slot)
		return;
	/* KVM's older MMU, which has these maps, makes pages writable that have not faulted. */
	if (slot->arch.rmap[0])
		bw_break(session, "pages cannot be saved while KVM's parameter tdp_mmu is off");
	else if (save(session, vcpu, u64_to_user_ptr(saving), __gfn_to_hva_memslot(slot, frame)))
		bw_break(session, "a page could not be saved for a checkpoint");
}

static gpa_t translate_unpaged(struct kvm_vcpu *vcpu, struct kvm_mmu *mmu, gpa_t address)
{
	bw_save_page(bw_session_of(vcpu->kvm), vcpu, address);
	return address;
}

/* nonpaging_gva_to_gpa(vcpu, mmu, address, access, fault), for KVM's emulator. */
void bw_before_unpaged(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call)
{
	if (regs_get_kernel_argument(call, 3) & PFERR_WRITE_MASK && !bw_runs_nested_guest(vcpu))
		bw_divert(call, translate_unpaged);
}

/*
 * kvm_tdp_mmu_clear_dirty_pt_masked(kvm, slot, gfn, mask, wrprot). With Intel's page-modification
 * log, KVM would leave the pages writable, and learn of a write only afterwards.
 */
void bw_before_clear_dirty(struct pt_regs *call)
{
	if (bw_session_of((struct kvm *)regs_get_kernel_argument(call, 0)))
		call->r8 = true;
}
