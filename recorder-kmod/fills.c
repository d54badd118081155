// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Caches translations in the copies, and logs which. An exit costs as much as caching dozens of
 * entries, so this caches more than the guest asks for: the neighbours of a page that missed, what
 * a root used when it was last in CR3, and the page that a fault's handler has just mapped. Like a
 * real TLB, it takes only entries that are marked accessed, and replaces none that it has.
 *
 * A replay follows the log, so these guesses may change without a change of the file format.
 */
#include "backwalk.h"

/* The miss in a table that caches all of it, and not just one group. */
#define WHOLE_TABLE_MISS 3
/* Linux reads the TSC when it returns to user mode, and seldom before that. */
#define TRIES_AFTER_FAULT 4
#define WHOLE GENMASK_ULL(BW_GROUP - 1, 0)

static void log_pages(struct bw_session *session)
{
	struct backwalk_record *pages = &session->paging.pages;

	pages->kind = BACKWALK_PAGES;
	if (pages->size)
		bw_append(session, pages);
	pages->size = 0;
}

static void note_cached(struct bw_session *session, u64 first, u64 mask)
{
	struct backwalk_record *pages = &session->paging.pages;

	if (!mask)
		return;
	session->paging.has_cached = true;
	pages->pages[pages->size++] = (struct backwalk_pages){ first, mask };
	if (pages->size == BACKWALK_RUNS_IN_RECORD)
		log_pages(session);
}

/* @record has its registers already. */
static void log_fill(struct bw_session *session, struct backwalk_record *record, u64 address,
		     u64 flags)
{
	log_pages(session);
	session->paging.has_cached = false;
	record->kind = BACKWALK_FILL;
	record->address = address;
	record->value = flags;
	bw_append(session, record);
}

static u64 group_size(const struct bw_mode *mode, int level)
{
	return (u64)BW_GROUP << bw_page_bits(mode, level);
}

/* @walk has come down to the table of the group around @address. @wanted chooses its pages. */
static void cache_group(struct bw_session *session, struct kvm_vcpu *vcpu,
			const struct bw_walk *walk, struct bw_table *table, gva_t address,
			u64 wanted)
{
	struct bw_copies *copies = &session->paging.copies;
	const struct bw_mode mode = copies->mode;
	const int level = walk->level;
	unsigned int first = round_down(bw_index(&mode, address, level), BW_GROUP);
	gpa_t place = (walk->address[level - 1] & PAGE_MASK) + first * mode.entry_size;
	u64 needed = _PAGE_PRESENT | _PAGE_ACCESSED | (level > 1 ? _PAGE_PSE : 0);
	u64 looked_at = needed | bw_reserved_bits(vcpu, &mode, level, true);
	const struct bw_form form = bw_cached_form(&mode, level, walk->rights);
	u64 entries[BW_GROUP], *leaf = entries, cached, rest;
	unsigned int lowest, count;

	cached = wanted & ~table->present[first / BW_GROUP];
	if (!cached)
		return;
	lowest = __ffs64(cached);
	count = fls64(cached) - lowest;
	if (!bw_read_entries(vcpu, &mode, place + lowest * mode.entry_size, entries, count))
		return;
	for (rest = cached; rest; rest &= rest - 1) {
		u64 entry = entries[__ffs64(rest) - lowest];

		if ((entry & looked_at) == needed)
			*leaf++ = bw_in_form(form, entry);
		else
			cached ^= rest & -rest;
	}
	bw_copies_add(copies, table, first / BW_GROUP, entries, cached);
	address = round_down(address, group_size(&mode, level));
	note_cached(session, address | bw_page_bits(&mode, level), cached);
}

static void cache_group_if_accessed(struct bw_session *session, struct kvm_vcpu *vcpu,
				    const struct bw_walk *walk, gva_t address, u64 wanted)
{
	struct bw_copies *copies = &session->paging.copies;
	struct bw_table *table;
	int level;

	for (level = copies->mode.levels; level > walk->level; level--) {
		if (!(walk->entry[level - 1] & _PAGE_ACCESSED))
			return;
	}
	table = bw_copies_table_for(copies, address, walk->level);
	if (table)
		cache_group(session, vcpu, walk, table, address, wanted);
}

static void remember_group(struct bw_paging *paging, gva_t address, int level)
{
	u64 group = round_down(address, group_size(&paging->copies.mode, level)) | level;
	struct bw_root *root = paging->root;
	unsigned int i;

	if (!root)
		return;
	for (i = 0; i < min_t(unsigned int, root->count, BW_GROUPS_REMEMBERED); i++) {
		if (root->groups[i] == group)
			return;
	}
	root->groups[root->count++ % BW_GROUPS_REMEMBERED] = group;
}

/* @walk has found the page, and @leaf is to be cached for it. */
void bw_fill_on_miss(struct bw_session *session, struct kvm_vcpu *vcpu, const struct bw_walk *walk,
		     gva_t address, u64 leaf)
{
	struct bw_copies *copies = &session->paging.copies;
	unsigned int bits = bw_page_bits(&copies->mode, walk->level);
	u64 flags = BACKWALK_ON_MISS, step = group_size(&copies->mode, walk->level);
	gva_t start = round_down(address, BIT_ULL(bits + copies->mode.index_bits));
	unsigned int index = bw_index(&copies->mode, address, walk->level);
	bool was_cached = bw_copies_find(copies, address).value;
	struct backwalk_record record = {};
	struct bw_table *table;
	unsigned int i;

	if (was_cached)
		bw_copies_drop_page(copies, vcpu, address);
	if (!bw_copies_make_room(copies, address, walk->level)) {
		bw_copies_drop_all(copies);
		flags |= BACKWALK_DROPPED_ALL;
	}
	table = bw_copies_table_for(copies, address, walk->level);
	bw_copies_add(copies, table, index / BW_GROUP, &leaf, BIT_ULL(index % BW_GROUP));
	note_cached(session, round_down(address, BIT_ULL(bits)) | bits | (leaf & _PAGE_DIRTY), 1);

	/* A miss that only sets a bit says nothing about the neighbours. */
	if (!was_cached && walk->entry[walk->level - 1] & _PAGE_ACCESSED) {
		if (++table->misses == WHOLE_TABLE_MISS) {
			for (i = 0; i < BIT(copies->mode.index_bits) / BW_GROUP; i++)
				cache_group(session, vcpu, walk, table, start + i * step, WHOLE);
		} else {
			cache_group(session, vcpu, walk, table, address, WHOLE);
		}
		if (!(leaf & _PAGE_GLOBAL))
			remember_group(&session->paging, address, walk->level);
	}
	bw_stamp(vcpu, &record);
	log_fill(session, &record, address, flags);
}

static struct bw_root *root_for(struct bw_paging *paging, unsigned long cr3)
{
	struct bw_root *root, *oldest = paging->roots;

	for (root = paging->roots; root < paging->roots + BW_ROOTS_REMEMBERED; root++) {
		if (root->cr3 == cr3)
			return root;
		if (root->last_use < oldest->last_use)
			oldest = root;
	}
	oldest->cr3 = cr3;
	oldest->count = 0;
	return oldest;
}

void bw_forget_roots(struct bw_paging *paging)
{
	memset(paging->roots, 0, sizeof(paging->roots));
	paging->root = NULL;
	paging->tries_left = 0;
}

/* CR3 has been written, by the instruction that @record is stamped with. */
void bw_fill_on_new_root(struct bw_session *session, struct kvm_vcpu *vcpu,
			 struct backwalk_record *record, bool may_sleep)
{
	struct bw_paging *paging = &session->paging;
	struct bw_root *root = root_for(paging, vcpu->arch.cr3);
	unsigned int i, count = min_t(unsigned int, root->count, BW_GROUPS_REMEMBERED);

	paging->cr3 = root->cr3;
	paging->root = root;
	root->last_use = ++paging->root_uses;
	bw_copies_drop_local(&paging->copies);
	for (i = 0; may_sleep && i < count; i++) {
		gva_t address = root->groups[i] & PAGE_MASK;
		int level = root->groups[i] & ~PAGE_MASK;
		struct bw_walk walk;

		if (!bw_walk(vcpu, &paging->copies.mode, address, level, &walk) &&
		    walk.level == level)
			cache_group_if_accessed(session, vcpu, &walk, address, WHOLE);
	}
	log_fill(session, record, root->cr3, BACKWALK_ON_NEW_ROOT | BACKWALK_DROPPED_LOCAL);
}

void bw_expect_mapping(struct bw_paging *paging, gva_t address, bool for_write)
{
	paging->faulted = address;
	paging->faulted_on_write = for_write;
	paging->tries_left = TRIES_AFTER_FAULT;
}

/* Before an instruction whose own record follows at once. */
void bw_fill_after_fault(struct bw_session *session, struct kvm_vcpu *vcpu)
{
	struct bw_paging *paging = &session->paging;
	struct bw_walk walk;
	u64 wanted = WHOLE;

	if (!paging->tries_left)
		return;
	paging->tries_left--;
	if (bw_walk(vcpu, &paging->copies.mode, paging->faulted, 0, &walk))
		return;
	paging->tries_left = 0;
	/* A handler maps the neighbours of a page that is read, but hardly of a written one. */
	if (paging->faulted_on_write)
		wanted = BIT_ULL(bw_index(&paging->copies.mode, paging->faulted, walk.level) %
				 BW_GROUP);
	cache_group_if_accessed(session, vcpu, &walk, paging->faulted, wanted);
	if (paging->has_cached) {
		struct backwalk_record record = {};

		remember_group(paging, paging->faulted, walk.level);
		bw_stamp(vcpu, &record);
		log_fill(session, &record, 0, 0);
	}
}
