#include "engine/qemu.h"

#include "engine/machine/mmu/tlb.h"
#include "engine/machine/observer.h"

/*
 * The PCIDs that are not in CR3 lose all their entries when they hold more than this together.
 * Otherwise, every checkpoint would pay for a large process that sleeps. Real TLBs hold half of it.
 */
#define MOST_IDLE_ENTRIES 8192
/* With more PCIDs in use, it is quicker to fill the soft TLB again than to search them all. */
#define MOST_SEARCHED_SPACES 16

#define EVERY_SIZE UINT64_MAX
/* In the saved form, this tag marks a row that names the root of a PCID. */
#define TAG_ROOT ((uint64_t)1 << 30)
#define RIGHTS (PG_RW_MASK | PG_USER_MASK | PG_NX_MASK)

/* The entries of one PCID. */
typedef struct BwTlbSpace {
    int pcid;
    /* The top table, as of the time at which the PCID last left CR3. */
    uint64_t root;
    BwTlbTable local, upper;
    /* Every space that has entries is on the list of those in use. */
    bool is_listed;
    struct BwTlbSpace *next;
} Space;

BwTlbModel bw_tlb_model = BW_TLB_PAGES_ONLY;

bool bw_tlb_choose_model(int64_t number)
{
    BwTlbModel newest = bw_on_hardware ? BW_TLB_LOGGED : BW_TLB_FULL;

    bw_tlb_model = number == newest ? newest : BW_TLB_PAGES_ONLY;
    return bw_tlb_model == number;
}

bool bw_pcids_are_on(void)
{
    return bw_env->cr[4] & CR4_PCIDE_MASK && bw_tlb_model == BW_TLB_FULL;
}

int bw_current_pcid(void)
{
    return bw_pcids_are_on() ? BW_IN_PAGE(bw_env->cr[3]) : 0;
}

static Space *space_of(int pcid)
{
    Space **space = &bw_vcpu->tlb.spaces[pcid];

    if (unlikely(!*space)) {
        *space = g_new0(Space, 1);
        (*space)->pcid = pcid;
    }
    return *space;
}

static size_t size_of(const Space *space)
{
    return space->local.count + space->upper.count;
}

static BwTlbTable *table_for(int pcid, BwCacheKind kind)
{
    switch (kind) {
    case BW_LOCAL:
        return &space_of(pcid)->local;
    case BW_UPPER:
        return &space_of(pcid)->upper;
    case BW_GLOBAL:
        return &bw_vcpu->tlb.global;
    default:
        return &bw_vcpu->tlb.pdptes;
    }
}

static BwTlbTable *table_of(const BwTranslation *translation)
{
    return table_for(bw_translation_pcid(translation), bw_translation_kind(translation));
}

BwRoot bw_tlb_root(int pcid)
{
    BwRoot root = bw_current_root();

    if (pcid != bw_current_pcid()) {
        root.table = space_of(pcid)->root;
    }
    return root;
}

const BwTranslation *bw_tlb_find_kind(int pcid, BwCacheKind kind, uint64_t vaddr)
{
    return bw_tlb_table_find(table_for(pcid, kind), vaddr, EVERY_SIZE);
}

static uint64_t smaller_sizes(const BwTranslation *translation)
{
    return BIT_ULL(bw_translation_bits(translation)) - 1;
}

const BwTranslation *bw_tlb_find_for(int pcid, uint64_t vaddr)
{
    const BwTranslation *local = bw_tlb_find_kind(pcid, BW_LOCAL, vaddr);

    return bw_tlb_table_find(&bw_vcpu->tlb.global, vaddr, local ? smaller_sizes(local) : EVERY_SIZE)
               ?: local;
}

const BwTranslation *bw_tlb_find(uint64_t vaddr)
{
    return bw_tlb_find_for(bw_current_pcid(), vaddr);
}

const BwTranslation *bw_tlb_find_upper(int pcid, uint64_t vaddr)
{
    return bw_tlb_find_kind(pcid, BW_UPPER, vaddr) ?: bw_tlb_find_kind(pcid, BW_PDPTE, vaddr);
}

bool bw_tlb_holds(const BwTranslation *translation)
{
    const BwTranslation *found =
        bw_tlb_table_find(table_of(translation), translation->page, smaller_sizes(translation) + 1);

    return found && !memcmp(found, translation, sizeof(*found));
}

bool bw_tlb_hides_another(const BwTranslation *translation)
{
    uint64_t no_smaller = ~smaller_sizes(translation), larger = no_smaller << 1;
    bool is_global = bw_translation_kind(translation) == BW_GLOBAL;

    return bw_tlb_table_find(table_for(bw_current_pcid(), BW_LOCAL), translation->page, larger) ||
           bw_tlb_table_find(&bw_vcpu->tlb.global, translation->page,
                             is_global ? larger : no_smaller);
}

/* No PCID can come to hide it later, since the walk for that would remove it. */
bool bw_tlb_serves_every_pcid(const BwTranslation *translation, uint64_t vaddr)
{
    uint64_t no_larger = smaller_sizes(translation) << 1;
    unsigned searched = 0;

    if (bw_translation_kind(translation) != BW_GLOBAL) {
        return false;
    }
    for (const Space *space = bw_vcpu->tlb.in_use; space; space = space->next) {
        if (++searched > MOST_SEARCHED_SPACES ||
            bw_tlb_table_find(&space->local, vaddr, no_larger)) {
            return false;
        }
    }
    return true;
}

static bool has_pcid(const BwTranslation *translation)
{
    return bw_translation_kind(translation) & (BW_LOCAL | BW_UPPER);
}

static void enlist(Space *space)
{
    if (!space->is_listed) {
        space->is_listed = true;
        space->next = bw_vcpu->tlb.in_use;
        bw_vcpu->tlb.in_use = space;
    }
}

void bw_tlb_insert(const BwTranslation *translation)
{
    bw_vcpu->tlb_is_known = false;
    bw_tlb_table_insert(table_of(translation), translation);
    if (has_pcid(translation)) {
        enlist(space_of(bw_translation_pcid(translation)));
        bw_vcpu->tlb.in_spaces++;
    }
}

void bw_tlb_remove(const BwTranslation *translation, uintptr_t ra)
{
    BW_NOTIFY(dropping, translation, ra);
    bw_vcpu->tlb.in_spaces -= has_pcid(translation);
    bw_vcpu->tlb_is_known = false;
    bw_tlb_table_remove(table_of(translation), translation->page);
}

static void flush_space(Space *space, unsigned kinds)
{
    bw_vcpu->tlb.in_spaces -= size_of(space);
    if (kinds & BW_LOCAL) {
        bw_tlb_table_clear(&space->local);
    }
    if (kinds & BW_UPPER) {
        bw_tlb_table_clear(&space->upper);
    }
    bw_vcpu->tlb.in_spaces += size_of(space);
}

static void unlist_empty_spaces(void)
{
    for (Space **link = &bw_vcpu->tlb.in_use; *link;) {
        if (size_of(*link)) {
            link = &(*link)->next;
        } else {
            (*link)->is_listed = false;
            *link = (*link)->next;
        }
    }
}

void bw_tlb_flush(int pcid, unsigned kinds)
{
    BW_NOTIFY(clearing, pcid, kinds);
    bw_vcpu->tlb_is_known = false;
    if (pcid == BW_EVERY_PCID) {
        for (Space *space = bw_vcpu->tlb.in_use; space; space = space->next) {
            flush_space(space, kinds);
        }
        unlist_empty_spaces();
    } else {
        flush_space(space_of(pcid), kinds);
    }
    if (kinds & BW_GLOBAL) {
        bw_tlb_table_clear(&bw_vcpu->tlb.global);
    }
    if (kinds & BW_PDPTE) {
        bw_tlb_table_clear(&bw_vcpu->tlb.pdptes);
    }
}

void bw_tlb_reset(void)
{
    bw_tlb_flush(BW_EVERY_PCID, BW_EVERY_KIND);
}

void bw_tlb_switch_to(int pcid)
{
    bw_vcpu->tlb_is_known = false;
    space_of(bw_current_pcid())->root = bw_current_root().table;
    if (bw_vcpu->tlb.in_spaces - size_of(space_of(pcid)) <= MOST_IDLE_ENTRIES) {
        return;
    }
    for (Space *space = bw_vcpu->tlb.in_use; space; space = space->next) {
        if (space->pcid != pcid) {
            bw_tlb_flush(space->pcid, BW_LOCAL | BW_UPPER);
        }
    }
    unlist_empty_spaces();
}

static uint64_t group_of(const BwTranslation *row)
{
    return (uint64_t)bw_translation_pcid(row) << 32 |
           (row->rights & (BW_TAG_UPPER | BW_TAG_PDPTE | TAG_ROOT));
}

static int in_saved_order(const void *one, const void *other)
{
    const BwTranslation *a = one, *b = other;

    if (group_of(a) != group_of(b)) {
        return group_of(a) < group_of(b) ? -1 : 1;
    }
    if (a->page != b->page) {
        return a->page < b->page ? -1 : 1;
    }
    return (int)(a->rights & PG_GLOBAL_MASK) - (int)(b->rights & PG_GLOBAL_MASK);
}

static bool needs_root_row(const Space *space)
{
    return size_of(space) && space->pcid != bw_current_pcid();
}

GArray *bw_tlb_list(const uint64_t *vaddr)
{
    GArray *rows = g_array_new(false, false, sizeof(BwTranslation));

    bw_tlb_table_list(&bw_vcpu->tlb.global, vaddr, rows);
    bw_tlb_table_list(&bw_vcpu->tlb.pdptes, vaddr, rows);
    for (const Space *space = bw_vcpu->tlb.in_use; space; space = space->next) {
        bw_tlb_table_list(&space->local, vaddr, rows);
        bw_tlb_table_list(&space->upper, vaddr, rows);
    }
    return rows;
}

void bw_tlb_sort(void *saved, size_t size)
{
    qsort(saved, size / sizeof(BwTranslation), sizeof(BwTranslation), in_saved_order);
}

GBytes *bw_tlb_save(bool sorted)
{
    GArray *rows = bw_tlb_list(NULL);
    size_t size;

    for (const Space *space = bw_vcpu->tlb.in_use; space; space = space->next) {
        BwTranslation root = {0, space->root, 0, TAG_ROOT | space->pcid << BW_TAG_PCID_SHIFT};

        if (needs_root_row(space)) {
            g_array_append_val(rows, root);
        }
    }
    if (sorted) {
        g_array_sort(rows, in_saved_order);
    }
    size = rows->len * sizeof(BwTranslation);
    return g_bytes_new_take(g_array_free(rows, false) ?: g_malloc(1), size);
}

static bool is_page_size(unsigned bits)
{
    for (size_t i = 0; i < ARRAY_SIZE(bw_page_sizes); i++) {
        if (bits == bw_page_sizes[i]) {
            return true;
        }
    }
    return false;
}

static bool has_pdptes(void)
{
    return bw_tlb_model == BW_TLB_FULL && bw_current_root().paging == BW_PAGING_PAE;
}

static bool is_upper_size(unsigned bits)
{
    BwPaging paging = bw_current_root().paging;
    unsigned level = bw_leaf_level(paging, bits);

    return bw_tlb_model == BW_TLB_FULL && paging != BW_PAGING_OFF && level > 1 &&
           bw_span_bits(paging, level) == bits && !(paging == BW_PAGING_PAE && level == 3);
}

static bool could_be_cached(const BwTranslation *row)
{
    unsigned bits = bw_translation_bits(row);
    uint64_t tag = row->rights & ~RIGHTS;

    if (bits >= 64 || BW_PAGE_OF(row->page) & (BIT_ULL(bits) - 1)) {
        return false;
    }
    if (bw_pcids_are_on() && has_pcid(row)) {
        tag &= ~BW_TAG_PCID;
    }
    switch (tag) {
    case 0:
    case PG_GLOBAL_MASK:
        return is_page_size(bits);
    case BW_TAG_UPPER:
        return is_upper_size(bits) && row->leaf & PG_PRESENT_MASK;
    case BW_TAG_PDPTE:
        return bits == bw_span_bits(BW_PAGING_PAE, 3) && row->page <= UINT32_MAX;
    default:
        return false;
    }
}

/* A root's row follows the entries of its PCID. */
static bool load_root(const BwTranslation *row)
{
    Space *space = space_of(bw_translation_pcid(row));

    space->root = row->leaf;
    return needs_root_row(space) && !row->page && !row->leaf_address &&
           !(row->leaf & ~PG_ADDRESS_MASK) && (row->rights & ~BW_TAG_PCID) == TAG_ROOT;
}

bool bw_tlb_load(GBytes *saved)
{
    size_t size, roots = 0;
    const BwTranslation *rows = g_bytes_get_data(saved, &size);

    bw_tlb_reset();
    for (size_t i = 0; i < size / sizeof(*rows); i++) {
        bool is_root = rows[i].rights & TAG_ROOT;

        if ((i && in_saved_order(&rows[i - 1], &rows[i]) >= 0) ||
            !(is_root ? load_root(&rows[i]) : could_be_cached(&rows[i]))) {
            return false;
        }
        if (is_root) {
            roots++;
        } else {
            bw_tlb_insert(&rows[i]);
        }
    }
    for (const Space *space = bw_vcpu->tlb.in_use; space; space = space->next) {
        roots -= needs_root_row(space);
    }
    return size % sizeof(*rows) == 0 && !roots &&
           bw_vcpu->tlb.pdptes.count == (has_pdptes() ? bw_entry_count(BW_PAGING_PAE, 3) : 0);
}
