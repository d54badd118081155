// SPDX-License-Identifier: GPL-2.0-or-later
/* Reads the guest's real page tables as its CPU would. Nothing here writes to them. */
#include "backwalk.h"

#include <linux/uaccess.h>

#define ADDRESS_BITS GENMASK_ULL(51, PAGE_SHIFT)

/* Every write to these bits exits, so KVM's copies of the registers are current. */
struct bw_mode bw_mode_of(const struct kvm_vcpu *vcpu)
{
	unsigned long cr0 = vcpu->arch.cr0, cr4 = vcpu->arch.cr4;
	bool wide = cr4 & X86_CR4_PAE;
	int levels = wide ? 3 : 2;

	if (vcpu->arch.efer & EFER_LMA)
		levels = cr4 & X86_CR4_LA57 ? 5 : 4;
	return (struct bw_mode) {
		.levels = cr0 & X86_CR0_PG ? levels : 0,
		.entry_size = wide ? 8 : 4,
		.index_bits = wide ? 9 : 10,
		.large_pages = cr4 & X86_CR4_PSE,
		.global_pages = cr4 & X86_CR4_PGE,
		.write_protect = cr0 & X86_CR0_WP,
		.smep = cr4 & X86_CR4_SMEP,
	};
}

static bool is_pae_top(const struct bw_mode *mode, int level)
{
	return mode->levels == 3 && level == 3;
}

bool bw_is_leaf(const struct bw_mode *mode, u64 entry, int level)
{
	if (level == 1)
		return true;
	return entry & _PAGE_PSE && level <= 3 && !is_pae_top(mode, level) &&
	       (mode->entry_size == 8 || mode->large_pages);
}

u64 bw_reserved_bits(const struct kvm_vcpu *vcpu, const struct bw_mode *mode, int level, bool leaf)
{
	u64 bits = vcpu->arch.reserved_gpa_bits & GENMASK_ULL(mode->levels == 3 ? 62 : 51, 0);

	if (mode->entry_size == 4)
		return leaf && level == 2 ? BIT(21) : 0;
	if (!(vcpu->arch.efer & EFER_NX) || is_pae_top(mode, level))
		bits |= _PAGE_NX;
	if (leaf && level > 1)
		bits |= GENMASK_ULL(bw_page_bits(mode, level) - 1, PAGE_SHIFT + 1);
	return level > 3 ? bits | _PAGE_PSE : bits;
}

static u64 combined(u64 rights, u64 entry)
{
	return (rights & entry & (_PAGE_RW | _PAGE_USER)) | ((rights | entry) & _PAGE_NX);
}

/* Where the recorder maps @place. NULL for a table outside the guest's own memory. */
static __always_inline void __user *table_address(struct kvm_vcpu *vcpu, gpa_t place)
{
	gfn_t frame = gpa_to_gfn(place);
	struct kvm_memory_slot *slot = __gfn_to_memslot(kvm_vcpu_memslots(vcpu), frame);

	if (place - BACKWALK_COPIES_ADDRESS < BACKWALK_COPIES_SIZE || !slot ||
	    slot->flags & KVM_MEMSLOT_INVALID)
		return NULL;
	return (void __user *)__gfn_to_hva_memslot(slot, frame) + offset_in_page(place);
}

/* 0 if it cannot be read. kvm_vcpu_read_guest() would cost several times as much. */
static u64 read_entry(struct kvm_vcpu *vcpu, const struct bw_mode *mode, gpa_t place)
{
	void __user *mapped = table_address(vcpu, place);
	u64 wide;
	u32 narrow;

	if (!mapped)
		return 0;
	if (mode->entry_size == 8)
		return get_user(wide, (u64 __user *)mapped) ? 0 : wide;
	return get_user(narrow, (u32 __user *)mapped) ? 0 : narrow;
}

/* They must all be in one table. */
bool bw_read_entries(struct kvm_vcpu *vcpu, const struct bw_mode *mode, gpa_t place, u64 *entries,
		     unsigned int count)
{
	void __user *mapped = table_address(vcpu, place);

	if (!mapped || copy_from_user(entries, mapped, count * mode->entry_size))
		return false;
	while (mode->entry_size == 4 && count--)
		entries[count] = bw_entry_at(mode, entries, count);
	return true;
}

/*
 * Goes down to a leaf, or to the entry of level @lowest, which it does not look at. With a @lowest
 * of 0 it returns -ENOENT if it meets an absent entry, and -EINVAL for a reserved bit.
 */
int bw_walk(struct kvm_vcpu *vcpu, const struct bw_mode *mode, gva_t address, int lowest,
	    struct bw_walk *walk)
{
	gpa_t table = vcpu->arch.cr3 & (mode->levels == 3 ? GENMASK_ULL(31, 5) : ADDRESS_BITS);

	walk->rights = _PAGE_RW | _PAGE_USER;
	for (walk->level = mode->levels;; walk->level--) {
		gpa_t place = table + bw_index(mode, address, walk->level) * mode->entry_size;
		u64 entry;
		bool leaf;

		walk->address[walk->level - 1] = place;
		if (walk->level == lowest)
			return 0;
		entry = read_entry(vcpu, mode, place);
		if (!(entry & _PAGE_PRESENT))
			return -ENOENT;
		leaf = bw_is_leaf(mode, entry, walk->level);
		if (entry & bw_reserved_bits(vcpu, mode, walk->level, leaf))
			return -EINVAL;
		table = entry & ADDRESS_BITS;
		/* PAE's four top entries have neither rights nor an accessed bit. */
		if (is_pae_top(mode, walk->level))
			entry |= _PAGE_RW | _PAGE_USER | _PAGE_ACCESSED;
		walk->entry[walk->level - 1] = entry;
		if (leaf)
			return 0;
		walk->rights = combined(walk->rights, entry);
	}
}

/* For the leaves of a table at @level, below entries that give @rights. */
struct bw_form bw_cached_form(const struct bw_mode *mode, int level, u64 rights)
{
	u64 kept = ADDRESS_BITS | _PAGE_PRESENT | _PAGE_DIRTY | _PAGE_NX;

	if (level > 1)
		kept ^= _PAGE_PAT_LARGE | _PAGE_PSE;
	if (mode->global_pages)
		kept |= _PAGE_GLOBAL;
	return (struct bw_form){ kept | (rights & (_PAGE_RW | _PAGE_USER)), rights & _PAGE_NX };
}

gpa_t bw_target(const struct bw_mode *mode, u64 leaf, int level, gva_t address)
{
	u64 within = BIT_ULL(bw_page_bits(mode, level)) - 1;
	gpa_t frame = leaf & ADDRESS_BITS & ~within;

	/* A page of 4 MiB keeps the upper bits of its frame lower down. */
	if (mode->entry_size == 4 && level == 2)
		frame |= (leaf >> 13 & 0xff) << 32;
	return frame | (address & within);
}

/* @access has the bits of a page fault's error code, and PFERR_IMPLICIT_ACCESS. */
bool bw_allows(struct kvm_vcpu *vcpu, const struct bw_mode *mode, u64 leaf, u64 access)
{
	bool by_user = access & PFERR_USER_MASK, user_page = leaf & _PAGE_USER;

	if (by_user && !user_page)
		return false;
	if (access & PFERR_FETCH_MASK)
		return !(leaf & _PAGE_NX) && (by_user || !user_page || !mode->smep);
	if (access & PFERR_WRITE_MASK && !(leaf & _PAGE_RW) && (by_user || mode->write_protect))
		return false;
	if (by_user || !user_page || !(vcpu->arch.cr4 & X86_CR4_SMAP))
		return true;
	return !(access & PFERR_IMPLICIT_ACCESS) && bw_kvm.ops->get_rflags(vcpu) & X86_EFLAGS_AC;
}
