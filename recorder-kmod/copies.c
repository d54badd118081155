// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The tables that the CPU walks in place of the guest's. They map virtual addresses to the guest's
 * physical ones, beneath which KVM's nested tables still stand. So no entry here, right or wrong,
 * can lead to the host's memory. A table is freed only when all are.
 */
#include "backwalk.h"

#include <linux/slab.h>
#include <linux/vmalloc.h>

static size_t offset_of(const struct bw_copies *copies, const struct bw_table *table)
{
	return (table - copies->tables) * PAGE_SIZE;
}

static u64 own_entry(const struct bw_copies *copies, const struct bw_table *table,
		     unsigned int index)
{
	return bw_entry_at(&copies->mode, copies->own + offset_of(copies, table), index);
}

static __always_inline void store(const struct bw_mode *mode, void *table, unsigned int index,
				  u64 value)
{
	if (mode->entry_size == 8)
		WRITE_ONCE(((u64 *)table)[index], value);
	else
		WRITE_ONCE(((u32 *)table)[index], value);
}

static void set_entry(struct bw_copies *copies, struct bw_table *table, unsigned int index, u64 own,
		      u64 shown)
{
	store(&copies->mode, copies->own + offset_of(copies, table), index, own);
	store(&copies->mode, copies->shown + offset_of(copies, table), index, shown);
	__assign_bit(index, table->present, own);
}

static bool is_leaf(const struct bw_table *table, u64 entry)
{
	return table->level == 1 || entry & _PAGE_PSE;
}

static struct bw_table *child_of(const struct bw_copies *copies, u64 link)
{
	return &copies->tables[(link - BACKWALK_COPIES_ADDRESS) >> PAGE_SHIFT];
}

static struct bw_table *new_table(struct bw_copies *copies, int level)
{
	struct bw_table *table = &copies->tables[copies->used++];

	INIT_LIST_HEAD(&table->link);
	table->level = level;
	table->misses = 0;
	return table;
}

int bw_copies_init(struct bw_copies *copies)
{
	const gfp_t flags = GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN;

	copies->own = __vmalloc(BACKWALK_COPIES_SIZE, flags);
	copies->shown = __vmalloc(BACKWALK_COPIES_SIZE, flags);
	copies->tables = __vmalloc(BW_TABLES * sizeof(*copies->tables), flags);
	if (!copies->own || !copies->shown || !copies->tables)
		return -ENOMEM;
	bw_copies_drop_all(copies);
	return 0;
}

void bw_copies_free(struct bw_copies *copies)
{
	vfree(copies->own);
	vfree(copies->shown);
	vfree(copies->tables);
}

/* Follows the links down to a leaf, to an absent entry or to @level. Paging must be on. */
static struct bw_leaf descend(struct bw_copies *copies, gva_t address, int level)
{
	const struct bw_mode mode = copies->mode;
	unsigned int index, bits = bw_page_bits(&mode, mode.levels);
	size_t offset = 0;
	int at;
	u64 entry;

	copies->tables->level = mode.levels;
	for (at = mode.levels;; at--, bits -= mode.index_bits) {
		index = address >> bits & (BIT(mode.index_bits) - 1);
		entry = bw_entry_at(&mode, copies->own + offset, index);
		if (at == level || !entry || entry & _PAGE_PSE)
			return (struct bw_leaf){ entry, &copies->tables[PFN_DOWN(offset)], index };
		offset = (entry - BACKWALK_COPIES_ADDRESS) & PAGE_MASK;
	}
}

struct bw_leaf bw_copies_find(struct bw_copies *copies, gva_t address)
{
	return descend(copies, address, 1);
}

/* Links the tables on the way. NULL if a larger page is in the way, or if there are too few. */
struct bw_table *bw_copies_table_for(struct bw_copies *copies, gva_t address, int level)
{
	for (;;) {
		struct bw_leaf at = descend(copies, address, level);
		u64 link = _PAGE_PRESENT;

		if (at.table->level == level)
			return at.table;
		if (at.value || copies->used == BW_TABLES)
			return NULL;
		if (copies->mode.levels != 3 || at.table->level != 3)
			link |= _PAGE_RW | _PAGE_USER | _PAGE_ACCESSED;
		link |= BACKWALK_COPIES_ADDRESS +
			offset_of(copies, new_table(copies, at.table->level - 1));
		set_entry(copies, at.table, at.index, link, link);
	}
}

/* For a leaf at an address that has none. False if only dropping all would make room. */
bool bw_copies_make_room(struct bw_copies *copies, gva_t address, int level)
{
	struct bw_leaf at;

	if (!bw_copies_table_for(copies, address, level))
		return false;
	at = descend(copies, address, level);
	if (!at.value)
		return true;
	if (!bitmap_empty(child_of(copies, at.value)->present, BW_MOST_ENTRIES))
		return false;
	set_entry(copies, at.table, at.index, 0, 0);
	copies->cpu_is_stale = true;
	return true;
}

/*
 * A clean page is read-only, so that its first write exits. The CPU always runs with CR0.WP set,
 * or that would not stop the kernel. If the guest has cleared WP, its kernel may write to a page
 * that its users may only read. Such a page is shown for one of the two at a time.
 */
static __always_inline u64 shown_form(const struct bw_mode *mode, u64 leaf, u64 access)
{
	u64 shown = (leaf & ~_PAGE_GLOBAL) | _PAGE_ACCESSED | _PAGE_DIRTY;
	bool kernel_writes = (access & (PFERR_USER_MASK | PFERR_WRITE_MASK)) == PFERR_WRITE_MASK;

	if (!(leaf & _PAGE_DIRTY))
		return shown & ~_PAGE_RW;
	if (!mode->write_protect && !(leaf & _PAGE_RW) &&
	    (kernel_writes || !(leaf & _PAGE_USER)))
		return (shown | _PAGE_RW) & ~_PAGE_USER;
	return shown;
}

/* @leaves has one for each bit of @which, whose entries in the @group must be absent. */
void bw_copies_add(struct bw_copies *copies, struct bw_table *table, unsigned int group,
		   const u64 *leaves, u64 which)
{
	const struct bw_mode mode = copies->mode;
	size_t offset = offset_of(copies, table) + group * BW_GROUP * mode.entry_size;
	void *own = copies->own + offset, *shown = copies->shown + offset;
	u64 local = which;

	table->present[group] |= which;
	for (; which; which &= which - 1, leaves++) {
		const unsigned int index = __ffs64(which);
		const u64 leaf = *leaves;

		store(&mode, own, index, leaf);
		store(&mode, shown, index, shown_form(&mode, leaf, 0));
		if (leaf & _PAGE_GLOBAL)
			local ^= BIT_ULL(index);
	}
	table->local[group] |= local;
	if (local && list_empty(&table->link))
		list_add(&table->link, &copies->with_local);
}

/* Returns whether the CPU was shown something else before. */
bool bw_copies_show_for(struct bw_copies *copies, const struct bw_leaf *leaf, u64 access)
{
	void *table = copies->shown + offset_of(copies, leaf->table);
	u64 shown = shown_form(&copies->mode, leaf->value, access);

	if (bw_entry_at(&copies->mode, table, leaf->index) == shown)
		return false;
	store(&copies->mode, table, leaf->index, shown);
	copies->cpu_is_stale = true;
	return true;
}

/* After a change of CR0.WP. */
void bw_copies_show_all(struct bw_copies *copies)
{
	struct bw_leaf at;

	for (at.table = copies->tables; at.table < copies->tables + copies->used; at.table++) {
		for_each_set_bit(at.index, at.table->present, BW_MOST_ENTRIES) {
			at.value = own_entry(copies, at.table, at.index);
			if (is_leaf(at.table, at.value))
				bw_copies_show_for(copies, &at, 0);
		}
	}
}

static void flush_page(struct bw_copies *copies, struct kvm_vcpu *vcpu, gva_t address)
{
	const struct bw_mode *mode = &copies->mode;

	/* KVM's emulator does not check the addresses of descriptors, and INVVPID would fail. */
	if (mode->levels > 3)
		address = __canonical_address(address, bw_address_bits(mode));
	/* SVM does not flush for a thread that has moved to another CPU and back with no entry. */
	preempt_disable();
	if (vcpu->cpu == vcpu->arch.last_vmentry_cpu)
		bw_kvm.ops->flush_tlb_gva(vcpu, address);
	else
		copies->cpu_is_stale = true;
	preempt_enable();
}

void bw_copies_drop_page(struct bw_copies *copies, struct kvm_vcpu *vcpu, gva_t address)
{
	struct bw_leaf leaf = bw_copies_find(copies, address);

	if (!leaf.value)
		return;
	set_entry(copies, leaf.table, leaf.index, 0, 0);
	__clear_bit(leaf.index, leaf.table->local);
	/* The CPU may hold a large page in many pieces. */
	if (leaf.table->level > 1)
		copies->cpu_is_stale = true;
	else
		flush_page(copies, vcpu, address);
}

static void drop_entries(struct bw_copies *copies, struct bw_table *table, unsigned long *which)
{
	void *own = copies->own + offset_of(copies, table);
	void *shown = copies->shown + offset_of(copies, table);
	const struct bw_mode mode = copies->mode;
	const size_t size = BW_GROUP * mode.entry_size;
	unsigned int group;

	for (group = 0; group < BW_MOST_ENTRIES / BW_GROUP; group++, own += size, shown += size) {
		unsigned long bits = which[group];

		table->present[group] &= ~bits;
		table->local[group] = 0;
		for (; bits; bits &= bits - 1) {
			store(&mode, own, __ffs(bits), 0);
			store(&mode, shown, __ffs(bits), 0);
		}
	}
	table->misses = 0;
}

void bw_copies_drop_local(struct bw_copies *copies)
{
	struct bw_table *table, *next;

	list_for_each_entry_safe(table, next, &copies->with_local, link) {
		drop_entries(copies, table, table->local);
		list_del_init(&table->link);
	}
	copies->cpu_is_stale = true;
}

void bw_copies_drop_all(struct bw_copies *copies)
{
	while (copies->used) {
		struct bw_table *table = &copies->tables[--copies->used];

		drop_entries(copies, table, table->present);
	}
	INIT_LIST_HEAD(&copies->with_local);
	new_table(copies, copies->mode.levels);
	copies->cpu_is_stale = true;
}
