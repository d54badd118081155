/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The guest's page tables, and the copies of them that the CPU walks. */
#ifndef BACKWALK_PAGING_H
#define BACKWALK_PAGING_H

#include <linux/kvm_host.h>

#include "backwalk_uapi.h"

#define BW_MOST_LEVELS 5
#define BW_MOST_ENTRIES 1024
#define BW_TABLES (BACKWALK_COPIES_SIZE / PAGE_SIZE)
/* Entries are cached in groups of this many neighbours. */
#define BW_GROUP 64
#define BW_ROOTS_REMEMBERED 16
#define BW_GROUPS_REMEMBERED 24

/* The paging mode, as far as it decides what an entry means. */
struct bw_mode {
	/* 0 while paging is off, and 3 for PAE. */
	u8 levels;
	u8 entry_size;
	u8 index_bits;
	bool large_pages;
	bool global_pages;
	bool write_protect;
	bool smep;
};

/* The entries that a walk has read, by their level minus one. */
struct bw_walk {
	gpa_t address[BW_MOST_LEVELS];
	u64 entry[BW_MOST_LEVELS];
	/* That of the last one. */
	int level;
	/* RW, US and NX over the levels above it. */
	u64 rights;
};

/* Gives a leaf the rights of all its levels, and drops the bits that only software reads. */
struct bw_form {
	u64 kept, added;
};

struct bw_table {
	/* A bit for each entry that is present, and for each leaf that is not global. */
	DECLARE_BITMAP(present, BW_MOST_ENTRIES);
	DECLARE_BITMAP(local, BW_MOST_ENTRIES);
	/* In the list of tables that may have such leaves. */
	struct list_head link;
	u8 level;
	/* How many misses it has served since it was last emptied. */
	u8 misses;
};

/*
 * The guest's TLB, in the shape of page tables. Every right is in a leaf. The module reads only
 * @own. @shown is what the CPU walks, and the guest and the recorder can write anything to it.
 */
struct bw_copies {
	struct bw_mode mode;
	void *own;
	void *shown;
	struct bw_table *tables;
	unsigned int used;
	struct list_head with_local;
	/* The CPU's own TLB may hold something that is gone from here. */
	bool cpu_is_stale;
};

/* A cached leaf. @value is 0 if there is none, and the rest then says where the lookup ended. */
struct bw_leaf {
	u64 value;
	struct bw_table *table;
	unsigned int index;
};

/* The groups that missed under a root, to be cached again when it returns to CR3. */
struct bw_root {
	unsigned long cr3;
	u64 last_use;
	unsigned int count;
	/* Each is an address plus its level. */
	u64 groups[BW_GROUPS_REMEMBERED];
};

struct bw_paging {
	struct bw_copies copies;
	/* The guest's registers, as far as the copies have followed them. */
	unsigned long cr0, cr3, cr4;
	u64 efer;
	/* The recorder has set the registers, which is no act of the guest's. */
	bool starts_afresh;

	struct bw_root roots[BW_ROOTS_REMEMBERED];
	struct bw_root *root;
	u64 root_uses;
	/* The guest's last page fault, which its handler is likely to mend. */
	gva_t faulted;
	bool faulted_on_write;
	unsigned int tries_left;

	/* What the next BACKWALK_FILL has not logged yet. */
	struct backwalk_record pages;
	bool has_cached;
};

static inline unsigned int bw_page_bits(const struct bw_mode *mode, int level)
{
	return PAGE_SHIFT + mode->index_bits * (level - 1);
}

/* Of a virtual address in long mode. */
static inline unsigned int bw_address_bits(const struct bw_mode *mode)
{
	return bw_page_bits(mode, mode->levels + 1);
}

static inline unsigned int bw_index(const struct bw_mode *mode, gva_t address, int level)
{
	return address >> bw_page_bits(mode, level) & (BIT(mode->index_bits) - 1);
}

static inline u64 bw_entry_at(const struct bw_mode *mode, const void *table, unsigned int index)
{
	return mode->entry_size == 8 ? ((const u64 *)table)[index] : ((const u32 *)table)[index];
}

static inline u64 bw_in_form(struct bw_form form, u64 entry)
{
	return (entry & form.kept) | form.added;
}

/* walk.c */
struct bw_mode bw_mode_of(const struct kvm_vcpu *vcpu);
bool bw_is_leaf(const struct bw_mode *mode, u64 entry, int level);
u64 bw_reserved_bits(const struct kvm_vcpu *vcpu, const struct bw_mode *mode, int level, bool leaf);
bool bw_read_entries(struct kvm_vcpu *vcpu, const struct bw_mode *mode, gpa_t place, u64 *entries,
		     unsigned int count);
int bw_walk(struct kvm_vcpu *vcpu, const struct bw_mode *mode, gva_t address, int lowest,
	    struct bw_walk *walk);
struct bw_form bw_cached_form(const struct bw_mode *mode, int level, u64 rights);
gpa_t bw_target(const struct bw_mode *mode, u64 leaf, int level, gva_t address);
bool bw_allows(struct kvm_vcpu *vcpu, const struct bw_mode *mode, u64 leaf, u64 access);

/* copies.c */
int bw_copies_init(struct bw_copies *copies);
void bw_copies_free(struct bw_copies *copies);
struct bw_leaf bw_copies_find(struct bw_copies *copies, gva_t address);
struct bw_table *bw_copies_table_for(struct bw_copies *copies, gva_t address, int level);
bool bw_copies_make_room(struct bw_copies *copies, gva_t address, int level);
void bw_copies_add(struct bw_copies *copies, struct bw_table *table, unsigned int group,
		   const u64 *leaves, u64 which);
bool bw_copies_show_for(struct bw_copies *copies, const struct bw_leaf *leaf, u64 access);
void bw_copies_show_all(struct bw_copies *copies);
void bw_copies_drop_page(struct bw_copies *copies, struct kvm_vcpu *vcpu, gva_t address);
void bw_copies_drop_local(struct bw_copies *copies);
void bw_copies_drop_all(struct bw_copies *copies);

#endif
