/*
 * The TLB model: the state in which a CPU keeps what its walks have found, until the guest
 * invalidates it. It holds only what an access has used. QEMU's soft TLB is only a cache of it, and
 * flushing that changes nothing. A pointer to an entry is valid until the model changes.
 */
#pragma once

#include "engine/machine/mmu/walk.h"
#include "engine/machine/translation.h"

/* The numbers are those of the fact tlb_model. */
typedef enum BwTlbModel {
    /* It caches the translations of pages, and has no PCIDs. */
    BW_TLB_PAGES_ONLY = 1,
    /* It also has PCIDs, paging-structure caches and PAE's registers. */
    BW_TLB_FULL,
    /* It caches pages when the log says so: see logged_tlb.h. */
    BW_TLB_LOGGED,
} BwTlbModel;

extern BwTlbModel bw_tlb_model;
/* False if the number names no model that this machine can have. */
bool bw_tlb_choose_model(int64_t number);

bool bw_pcids_are_on(void);
/* 0 unless PCIDs are on. */
int bw_current_pcid(void);
/* The root that was last in CR3 with this PCID, which must be the current one or have entries. */
BwRoot bw_tlb_root(int pcid);

/* The smallest translation that covers the address. Of two equal ones, it is the local one. */
const BwTranslation *bw_tlb_find(uint64_t vaddr);
const BwTranslation *bw_tlb_find_for(int pcid, uint64_t vaddr);
/* The smallest entry of one kind that covers the address. */
const BwTranslation *bw_tlb_find_kind(int pcid, BwCacheKind kind, uint64_t vaddr);
/* Where a walk starts: at the lowest upper entry, or at a PDPTE register. NULL stands for CR3. */
const BwTranslation *bw_tlb_find_upper(int pcid, uint64_t vaddr);
/* Whether the model has exactly this entry. */
bool bw_tlb_holds(const BwTranslation *translation);

/* Whether a second translation covers all that this one does, which bw_tlb_find has returned. */
bool bw_tlb_hides_another(const BwTranslation *translation);
/* Whether bw_tlb_find is sure to return this translation for the address under every PCID. */
bool bw_tlb_serves_every_pcid(const BwTranslation *translation, uint64_t vaddr);

/* The model must have no entry with the same page and tag. */
void bw_tlb_insert(const BwTranslation *translation);
void bw_tlb_remove(const BwTranslation *translation, uintptr_t ra);
/* Removes the entries of these kinds, in amortized constant time. The PCID may be BW_EVERY_PCID. */
void bw_tlb_flush(int pcid, unsigned kinds);
/* Empties the model, for a reset. */
void bw_tlb_reset(void);

/* CR3 is about to get another PCID. */
void bw_tlb_switch_to(int pcid);

/* An array of all entries, or of those that cover `*vaddr`, in no order. */
GArray *bw_tlb_list(const uint64_t *vaddr);

/* Sorted, equal models give equal bytes. The CPU's registers must be loaded before its model is. */
GBytes *bw_tlb_save(bool sorted);
void bw_tlb_sort(void *saved, size_t size);
bool bw_tlb_load(GBytes *saved);
