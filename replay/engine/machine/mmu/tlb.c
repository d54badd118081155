#include "engine/qemu.h"

#include "engine/machine/mmu/tlb.h"
#include "engine/machine/observer.h"

#define FIRST_CAPACITY_BITS 8

/* A write to CR3 only begins a new epoch, and so frees every slot of the local table at once. */
typedef struct BwTlbSlot {
    BwTranslation translation;
    uint64_t epoch;
} Slot;

static size_t capacity(const BwTlbTable *table)
{
    return table->slots ? (size_t)1 << table->capacity_bits : 0;
}

static size_t home(const BwTlbTable *table, uint64_t page)
{
    return page * 0x9e3779b97f4a7c15 >> (64 - table->capacity_bits);
}

static bool in_use(const BwTlbTable *table, const Slot *slot)
{
    return slot->epoch == table->epoch;
}

/* The slot that holds the page, or the free one where it would go. */
static Slot *slot_for(const BwTlbTable *table, uint64_t page)
{
    for (size_t i = home(table, page);; i = (i + 1) & (capacity(table) - 1)) {
        if (!in_use(table, &table->slots[i]) || table->slots[i].translation.page == page) {
            return &table->slots[i];
        }
    }
}

static const BwTranslation *find_in(const BwTlbTable *table, uint64_t vaddr, unsigned bits)
{
    const Slot *slot;

    if (!(table->sizes >> bits & 1)) {
        return NULL;
    }
    slot = slot_for(table, vaddr >> bits << bits | bits);
    return in_use(table, slot) ? &slot->translation : NULL;
}

static const BwTranslation *find_larger_than(unsigned bits, uint64_t vaddr)
{
    const BwTranslation *found = NULL;

    for (size_t i = 0; !found && i < ARRAY_SIZE(bw_page_sizes); i++) {
        if (bw_page_sizes[i] > bits) {
            found = find_in(&bw_vcpu->tlb.local, vaddr, bw_page_sizes[i])
                        ?: find_in(&bw_vcpu->tlb.global, vaddr, bw_page_sizes[i]);
        }
    }
    return found;
}

const BwTranslation *bw_tlb_find(uint64_t vaddr)
{
    return find_larger_than(0, vaddr);
}

bool bw_tlb_hides_larger(const BwTranslation *translation)
{
    return find_larger_than(bw_translation_bits(translation), translation->page);
}

static void grow(BwTlbTable *table)
{
    g_autofree Slot *old = table->slots;
    size_t old_capacity = capacity(table);

    table->capacity_bits = old ? table->capacity_bits + 1 : FIRST_CAPACITY_BITS;
    table->slots = g_new0(Slot, (size_t)1 << table->capacity_bits);
    for (size_t i = 0; i < old_capacity; i++) {
        if (in_use(table, &old[i])) {
            *slot_for(table, old[i].translation.page) = old[i];
        }
    }
}

static BwTlbTable *table_of(const BwTranslation *translation)
{
    return translation->rights & PG_GLOBAL_MASK ? &bw_vcpu->tlb.global : &bw_vcpu->tlb.local;
}

void bw_tlb_insert(const BwTranslation *translation)
{
    BwTlbTable *table = table_of(translation);

    if (++table->count * 2 > capacity(table)) {
        grow(table);
    }
    *slot_for(table, translation->page) = (Slot){*translation, table->epoch};
    table->sizes |= 1u << bw_translation_bits(translation);
}

void bw_tlb_remove(const BwTranslation *translation, uintptr_t ra)
{
    BwTlbTable *table = table_of(translation);
    size_t mask = capacity(table) - 1;
    size_t hole = slot_for(table, translation->page) - table->slots;

    BW_NOTIFY(dropping, translation, ra);
    /* Move back each later slot whose probe would now end at the hole. */
    for (size_t i = (hole + 1) & mask; in_use(table, &table->slots[i]); i = (i + 1) & mask) {
        if (((i - home(table, table->slots[i].translation.page)) & mask) >= ((i - hole) & mask)) {
            table->slots[hole] = table->slots[i];
            hole = i;
        }
    }
    table->slots[hole].epoch = 0;
    table->count--;
}

static void clear(BwTlbTable *table)
{
    table->epoch++;
    table->count = 0;
    table->sizes = 0;
}

void bw_tlb_clear(bool globals_too)
{
    BW_NOTIFY(clearing, globals_too);
    clear(&bw_vcpu->tlb.local);
    if (globals_too) {
        clear(&bw_vcpu->tlb.global);
    }
}

static BwTranslation *copy_out(const BwTlbTable *table, BwTranslation *out)
{
    for (size_t i = 0; table->count && i < capacity(table); i++) {
        if (in_use(table, &table->slots[i])) {
            *out++ = table->slots[i].translation;
        }
    }
    return out;
}

static int by_page(const void *one, const void *other)
{
    uint64_t a = ((const BwTranslation *)one)->page, b = ((const BwTranslation *)other)->page;

    return (a > b) - (a < b);
}

GBytes *bw_tlb_save(void)
{
    size_t count = bw_vcpu->tlb.local.count + bw_vcpu->tlb.global.count;
    BwTranslation *all = g_new(BwTranslation, count + 1);

    copy_out(&bw_vcpu->tlb.global, copy_out(&bw_vcpu->tlb.local, all));
    qsort(all, count, sizeof(*all), by_page);
    return g_bytes_new_take(all, count * sizeof(*all));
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

bool bw_tlb_load(GBytes *saved)
{
    size_t size;
    const BwTranslation *all = g_bytes_get_data(saved, &size);

    bw_tlb_clear(true);
    for (size_t i = 0; i < size / sizeof(*all); i++) {
        if (!is_page_size(bw_translation_bits(&all[i])) || (i && all[i].page <= all[i - 1].page)) {
            return false;
        }
        bw_tlb_insert(&all[i]);
    }
    return size % sizeof(*all) == 0;
}
