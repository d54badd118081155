// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The guest's MMU. The CPU walks the module's copies of the page tables, and exits where they have
 * no answer. This then walks the real tables, and either sets and logs their accessed and dirty
 * bits, or gives the guest its page fault. KVM's emulator translates in the same way.
 *
 * INVLPG, a page fault and a change of the paging mode drop what the architecture says, and a
 * replay does the same by itself. Every other change to the copies is logged.
 */
#include "backwalk.h"
#include "kvm_private.h"

#define ACCESS_BITS (PFERR_WRITE_MASK | PFERR_USER_MASK | PFERR_FETCH_MASK)

static bool flushes_all(const struct bw_mode *old, const struct bw_mode *new)
{
	return old->levels != new->levels || old->entry_size != new->entry_size ||
	       old->large_pages != new->large_pages || old->global_pages != new->global_pages ||
	       old->smep < new->smep;
}

static noinline void catch_up(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	struct bw_paging *paging = &session->paging;
	struct bw_mode old = paging->copies.mode, new = bw_mode_of(vcpu);

	if (paging->starts_afresh || flushes_all(&old, &new)) {
		bw_copies_drop_all(&paging->copies);
		paging->cr3 = vcpu->arch.cr3;
		paging->starts_afresh = false;
	}
	if (old.levels != new.levels || old.large_pages != new.large_pages)
		bw_forget_roots(paging);
	paging->copies.mode = new;
	if (old.write_protect != new.write_protect)
		bw_copies_show_all(&paging->copies);
	/* A task switch loads CR3 with no exit of its own. */
	if (new.levels && paging->cr3 != vcpu->arch.cr3) {
		struct backwalk_record record = {};

		bw_stamp(vcpu, &record);
		bw_fill_on_new_root(session, vcpu, &record, false);
	}
	paging->cr0 = vcpu->arch.cr0;
	paging->cr4 = vcpu->arch.cr4;
	paging->efer = vcpu->arch.efer;
}

/* Catches up with the control registers. It does not sleep. Returns whether paging is on. */
bool bw_follow_mode(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	const struct bw_paging *paging = &session->paging;

	if (paging->starts_afresh || paging->cr0 != vcpu->arch.cr0 ||
	    paging->cr3 != vcpu->arch.cr3 || paging->cr4 != vcpu->arch.cr4 ||
	    paging->efer != vcpu->arch.efer)
		catch_up(session, vcpu);
	return paging->copies.mode.levels;
}

static void log_bit(struct bw_session *session, struct kvm_vcpu *vcpu, gpa_t entry, u8 bit)
{
	struct backwalk_record record = {
		.kind = BACKWALK_MMU,
		.size = session->paging.copies.mode.entry_size,
		.address = entry,
		.value = bit,
	};

	bw_log(session, vcpu, &record);
}

/* Nothing else writes the guest's memory while its vCPU runs. A table in ROM stays as it is. */
static void set_bits(struct bw_session *session, struct kvm_vcpu *vcpu, const struct bw_walk *walk,
		     int level, u8 bits)
{
	gpa_t entry = walk->address[level - 1];
	u8 old, new;

	/* An entry that serves at several levels may have got them since the walk. */
	if (!(bits & ~walk->entry[level - 1]) || kvm_vcpu_read_guest(vcpu, entry, &old, 1))
		return;
	new = old | bits;
	if (new == old)
		return;
	bw_save_page(session, vcpu, entry);
	if (kvm_vcpu_write_guest(vcpu, entry, &new, 1))
		return;
	if ((old ^ new) & BACKWALK_ACCESSED)
		log_bit(session, vcpu, entry, BACKWALK_ACCESSED);
	if ((old ^ new) & BACKWALK_DIRTY)
		log_bit(session, vcpu, entry, BACKWALK_DIRTY);
}

static bool serves(struct kvm_vcpu *vcpu, const struct bw_mode *mode, u64 leaf, u64 access)
{
	return leaf && (leaf & _PAGE_DIRTY || !(access & PFERR_WRITE_MASK)) &&
	       bw_allows(vcpu, mode, leaf, access);
}

/* Returns true once the page is cached, and otherwise adds the cause of the fault to @error. */
static bool walk_and_cache(struct bw_session *session, struct kvm_vcpu *vcpu, gva_t address,
			   u64 access, u32 *error)
{
	const struct bw_mode *mode = &session->paging.copies.mode;
	u8 used = BACKWALK_ACCESSED | (access & PFERR_WRITE_MASK ? BACKWALK_DIRTY : 0);
	struct bw_walk walk;
	int level, err = bw_walk(vcpu, mode, address, 0, &walk);
	u64 leaf;

	if (err) {
		*error |= err == -ENOENT ? 0 : PFERR_PRESENT_MASK | PFERR_RSVD_MASK;
		return false;
	}
	leaf = bw_in_form(bw_cached_form(mode, walk.level, walk.rights),
			  walk.entry[walk.level - 1] | used);
	if (!bw_allows(vcpu, mode, leaf, access)) {
		*error |= PFERR_PRESENT_MASK;
		return false;
	}
	for (level = mode->levels; level > walk.level; level--)
		set_bits(session, vcpu, &walk, level, BACKWALK_ACCESSED);
	set_bits(session, vcpu, &walk, level, used);
	bw_fill_on_miss(session, vcpu, &walk, address, leaf);
	return true;
}

static void log_fault(struct bw_session *session, struct kvm_vcpu *vcpu, gva_t address, u32 error)
{
	struct backwalk_record record = {
		.kind = BACKWALK_FAULT,
		.address = address,
		.value = error,
	};

	bw_log(session, vcpu, &record);
	if (bw_follow_mode(session, vcpu)) {
		bw_copies_drop_page(&session->paging.copies, vcpu, address);
		bw_expect_mapping(&session->paging, address, error & PFERR_WRITE_MASK);
	}
}

/* The CPU has met a fault in the copies. If it was delivering an event, KVM does that again. */
void bw_serve_fault(struct bw_session *session, struct kvm_vcpu *vcpu, gva_t address, u32 error)
{
	struct bw_copies *copies = &session->paging.copies;
	u64 access = error & ACCESS_BITS;
	struct bw_leaf leaf;

	if (!bw_follow_mode(session, vcpu))
		return;
	if (!(error & PFERR_USER_MASK) && bw_kvm.ops->get_cpl(vcpu) == 3)
		access |= PFERR_IMPLICIT_ACCESS;
	leaf = bw_copies_find(copies, address);
	if (!serves(vcpu, &copies->mode, leaf.value, access)) {
		error &= ACCESS_BITS;
		if (walk_and_cache(session, vcpu, address, access, &error))
			return;
	} else if (bw_copies_show_for(copies, &leaf, access)) {
		return;
	} else if (!(error & PFERR_PRESENT_MASK)) {
		return bw_break(session, "the copies of its page tables were overwritten");
	}
	/* If the cached page seemed to serve, the CPU knows better, as of an implicit access. */
	log_fault(session, vcpu, address, error);
	vcpu->arch.cr2 = address;
	kvm_queue_exception_e(vcpu, PF_VECTOR, error);
}

static gpa_t translate(struct bw_session *session, struct kvm_vcpu *vcpu, gva_t address, u64 access,
		       struct raised_exception *fault)
{
	struct bw_copies *copies = &session->paging.copies;
	u32 error = access & ACCESS_BITS;
	struct bw_leaf leaf;

	if (!bw_follow_mode(session, vcpu))
		return address;
	if (copies->mode.levels <= 3)
		address = (u32)address;
	if (!copies->mode.smep && !(copies->mode.entry_size == 8 && vcpu->arch.efer & EFER_NX))
		error &= ~PFERR_FETCH_MASK;
	leaf = bw_copies_find(copies, address);
	if (!serves(vcpu, &copies->mode, leaf.value, access)) {
		if (!walk_and_cache(session, vcpu, address, access, &error)) {
			if (fault)
				*fault = (struct raised_exception){ PF_VECTOR, true, error, false,
								    address };
			return INVALID_GPA;
		}
		leaf = bw_copies_find(copies, address);
	}
	return bw_target(&copies->mode, leaf.value, leaf.table->level, address);
}

static gpa_t translate_for_emulator(struct kvm_vcpu *vcpu, struct kvm_mmu *mmu, gva_t address,
				    u64 access, struct raised_exception *fault)
{
	struct bw_session *session = bw_session_of(vcpu->kvm);
	gpa_t target = translate(session, vcpu, address, access, fault);

	if (access & PFERR_WRITE_MASK && target != INVALID_GPA)
		bw_save_page(session, vcpu, target);
	return target;
}

/* paging32_gva_to_gpa or paging64_gva_to_gpa(vcpu, mmu, address, access, fault) */
void bw_before_translate(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call)
{
	if (bw_is_mmu_of(session, vcpu))
		bw_divert(call, translate_for_emulator);
}

/* kvm_inject_page_fault(vcpu, fault) raises a fault once, however often its delivery is tried. */
void bw_before_fault(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call)
{
	const struct raised_exception *fault = (void *)regs_get_kernel_argument(call, 1);

	if (!bw_is_mmu_of(session, vcpu))
		return;
	if (fault->vector == PF_VECTOR && fault->has_error_code)
		log_fault(session, vcpu, fault->address, fault->error_code);
	else
		bw_break(session, "cannot confirm the layout of KVM's page faults");
}

/* kvm_mmu_invlpg(vcpu, address) */
void bw_before_invlpg(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call)
{
	struct bw_copies *copies = &session->paging.copies;
	gva_t address = regs_get_kernel_argument(call, 1);

	if (!bw_is_mmu_of(session, vcpu) || !bw_follow_mode(session, vcpu))
		return;
	if (copies->mode.levels <= 3)
		bw_copies_drop_page(copies, vcpu, (u32)address);
	else if (__is_canonical_address(address, bw_address_bits(&copies->mode)))
		bw_copies_drop_page(copies, vcpu, address);
}
