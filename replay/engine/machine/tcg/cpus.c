#include "engine/qemu.h"

#include "engine/machine/mmu/tlb.h"
#include "engine/machine/mmu/walk.h"
#include "engine/machine/tcg/cpus.h"
#include "engine/machine/tcg/state.h"
#include "engine/machine/tcg/steps.h"

/*
 * What each CPU's TLB was last loaded from or saved as. A reverse step seldom changes a TLB, and
 * most of its cost would be to save and to fill large ones again.
 */
static struct {
    GBytes *tlb;
    uint64_t mode;
} known[BW_MOST_CPUS];

/* All that the saved form of a TLB depends on, besides its entries. */
static uint64_t tlb_mode(void)
{
    return bw_current_pcid() << 16 | bw_pcids_are_on() << 8 | bw_current_root().paging;
}

/* The running CPU's TLB in its saved form, or NULL. */
static GBytes *known_tlb(void)
{
    unsigned cpu = bw_vcpu->number;

    return bw_vcpu->tlb_is_known && known[cpu].mode == tlb_mode() ? known[cpu].tlb : NULL;
}

static void remember_tlb(GBytes *tlb)
{
    unsigned cpu = bw_vcpu->number;

    g_bytes_ref(tlb);
    g_clear_pointer(&known[cpu].tlb, g_bytes_unref);
    known[cpu].tlb = tlb;
    known[cpu].mode = tlb_mode();
    bw_vcpu->tlb_is_known = true;
}

BwRoster bw_cpus_roster(void)
{
    BwRoster roster = {bw_vcpu->number, 0};

    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        roster.present |= bw_vcpus[i].present << i;
    }
    return roster;
}

GBytes *bw_cpus_save_states(void)
{
    size_t each = bw_state_size(), size = bw_vcpu_count * each;
    BwRoster roster = bw_cpus_roster();
    uint8_t *all = g_malloc0(size + sizeof(roster));

    BW_FOR_EACH_CPU {
        g_autoptr(GBytes) state = bw_state_save();

        memcpy(all + bw_vcpu->number * each, g_bytes_get_data(state, NULL), each);
    }
    memcpy(all + size, &roster, sizeof(roster));
    return g_bytes_new_take(all, bw_vcpu_count == 1 ? size : size + sizeof(roster));
}

/* One that is not sorted is the caller's own, to sort in place. */
static GBytes *save_tlb(bool sorted)
{
    GBytes *tlb;

    if (!sorted) {
        return bw_tlb_save(false);
    }
    tlb = known_tlb() ? g_bytes_ref(known_tlb()) : bw_tlb_save(true);
    remember_tlb(tlb);
    return tlb;
}

static GBytes *save_tlbs(bool sorted)
{
    GByteArray *all;

    if (bw_vcpu_count == 1) {
        return save_tlb(sorted);
    }
    all = g_byte_array_new();
    BW_FOR_EACH_CPU {
        g_autoptr(GBytes) tlb = save_tlb(sorted);
        uint64_t size = g_bytes_get_size(tlb);

        g_byte_array_append(all, (const uint8_t *)&size, sizeof(size));
        g_byte_array_append(all, g_bytes_get_data(tlb, NULL), size);
    }
    return g_byte_array_free_to_bytes(all);
}

GBytes *bw_cpus_save_tlbs(void)
{
    return save_tlbs(true);
}

GBytes *bw_cpus_save_unsorted_tlbs(void)
{
    return save_tlbs(false);
}

void bw_cpus_sort_tlbs(GBytes *tlbs, unsigned cpu_count)
{
    size_t total;
    uint8_t *bytes = (uint8_t *)g_bytes_get_data(tlbs, &total);

    for (uint64_t at = 0, size = total; at < total; at += size) {
        if (cpu_count > 1) {
            size = ldq_le_p(bytes + at);
            at += sizeof(size);
        }
        bw_tlb_sort(bytes + at, size);
    }
}

static BwRoster roster_in(GBytes *states)
{
    size_t size;
    const uint8_t *bytes = g_bytes_get_data(states, &size);
    BwRoster roster = {0, 1};

    if (size > bw_state_size()) {
        memcpy(&roster, bytes + size - sizeof(roster), sizeof(roster));
    }
    return roster;
}

unsigned bw_cpus_count_in(GBytes *states)
{
    size_t size = g_bytes_get_size(states), count = size / bw_state_size();
    BwRoster roster = roster_in(states);

    if (count > BW_MOST_CPUS || size % bw_state_size() != (count > 1 ? sizeof(roster) : 0) ||
        roster.running >= count || roster.present >> count || !(roster.present & 1) ||
        !(roster.present >> roster.running & 1)) {
        return 0;
    }
    return count;
}

static GBytes *state_in(GBytes *states)
{
    return g_bytes_new_from_bytes(states, bw_vcpu->number * bw_state_size(), bw_state_size());
}

static bool load_tlb(GBytes *tlb)
{
    GBytes *present = known_tlb();

    if (present == tlb || (present && g_bytes_equal(present, tlb))) {
        return true;
    }
    if (!bw_tlb_load(tlb)) {
        return false;
    }
    remember_tlb(tlb);
    return true;
}

/* Loads the TLB that starts at `*offset`, and moves that past it. */
static bool load_next_tlb(GBytes *tlbs, size_t *offset)
{
    size_t total;
    const uint8_t *bytes = g_bytes_get_data(tlbs, &total);
    uint64_t size = total;
    g_autoptr(GBytes) tlb = NULL;

    if (bw_vcpu_count > 1) {
        if (total - *offset < sizeof(size)) {
            return false;
        }
        size = ldq_le_p(bytes + *offset);
        *offset += sizeof(size);
    }
    if (size > total - *offset) {
        return false;
    }
    tlb = g_bytes_new_from_bytes(tlbs, *offset, size);
    *offset += size;
    return load_tlb(tlb);
}

bool bw_cpus_load(GBytes *states, GBytes *tlbs)
{
    unsigned count = bw_cpus_count_in(states);
    BwRoster roster = roster_in(states);
    size_t offset = 0;
    bool sound = true;

    if (!count) {
        return false;
    }
    bw_vcpu_count = count;
    for (unsigned i = 0; i < BW_MOST_CPUS; i++) {
        bw_vcpus[i].present = roster.present >> i & 1;
    }
    bw_switch_to(&bw_vcpus[roster.running]);
    BW_FOR_EACH_CPU {
        g_autoptr(GBytes) state = state_in(states);

        /* A failure may have left it in the middle of a step. */
        bw_set_now(bw_now());
        sound = sound && bw_state_load(state) && load_next_tlb(tlbs, &offset);
    }
    return sound && offset == g_bytes_get_size(tlbs);
}

char *bw_cpus_differences(GBytes *states)
{
    BwRoster ours = bw_cpus_roster(), theirs = roster_in(states);
    char *found = NULL;

    if (!bw_cpus_count_in(states)) {
        return g_strdup("the recorded CPU state is malformed");
    }
    if (bw_cpus_count_in(states) != bw_vcpu_count || ours.present != theirs.present) {
        return g_strdup("other CPUs are plugged in than in the recording");
    }
    if (ours.running != theirs.running) {
        return g_strdup_printf("CPU %u is running, recorded as CPU %u", ours.running,
                               theirs.running);
    }
    BW_FOR_EACH_CPU {
        g_autoptr(GBytes) state = state_in(states);
        g_autofree char *own = found ? NULL : bw_state_differences(state);

        if (own) {
            found = bw_vcpu_count == 1 ? g_strdup(own)
                                       : g_strdup_printf("on CPU %u, %s", bw_vcpu->number, own);
        }
    }
    return found;
}
