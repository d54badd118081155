#include "engine/qemu.h"

#include "exec/memopidx.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/mmu/walk.h"
#include "engine/passes/trace/accesses.h"
#include "engine/play/file/failure.h"
#include "engine/play/player.h"

#define NOINLINE __attribute__((noinline))

/* The probes stay in the code after a trace, and then add no rows. */
static bool is_tracing;

static BwTraceRow *rows;
static size_t count, room, enough;
/* While there are fewer rows than this, a new one needs no further look. */
static size_t plain_until;
/* The rows that an instruction made before it started again, and will now make once more. */
static size_t repeated, repeated_end;
static uint64_t hull_first, hull_span;

void bw_probe_restart(void)
{
    uint64_t now = bw_now() - 1;

    for (repeated = repeated_end = count; repeated && rows[repeated - 1].time == now;) {
        repeated--;
        plain_until = 0;
    }
}

/* The MMU's writes are not made again, so each row keeps the place that it would have had. */
static BwTraceRow *repeated_row(const BwTraceRow *row)
{
    while (repeated < repeated_end && rows[repeated].actor != BW_ACTOR_CPU) {
        repeated++;
    }
    if (repeated < repeated_end && row->actor == BW_ACTOR_CPU) {
        BwTraceRow *earlier = &rows[repeated++];

        if (earlier->time == row->time && earlier->vaddr == row->vaddr &&
            earlier->access == row->access) {
            return earlier;
        }
        repeated = repeated_end;
    }
    return NULL;
}

static NOINLINE void add_with_care(BwTraceRow row)
{
    bool is_selective = bw_filter.cpus || bw_filter.root_count || bw_filter.range_count;
    BwTraceRow *place;

    if (!is_tracing || (is_selective && !bw_filter_passes(row.vaddr, row.paddr, row.size))) {
        return;
    }
    if (count == room) {
        room = MAX(2 * room, enough + 1);
        rows = g_renew(BwTraceRow, rows, room);
    }
    place = repeated_row(&row) ?: &rows[count++];
    *place = row;
    if (count >= enough) {
        bw_request_attention();
    }
    plain_until = is_selective || repeated < repeated_end ? 0 : MIN(room, enough - 1);
}

static inline BwTraceRow cpu_row(BwPosition here, uint64_t vaddr, uint64_t paddr, uint64_t value,
                                 unsigned size, BwAccess access)
{
    return (BwTraceRow){here.time,     here.rip,
                        bw_env->cr[3], vaddr,
                        paddr,         value & UINT64_MAX >> (64 - 8 * size),
                        size,          access,
                        BW_ACTOR_CPU,  bw_vcpu->number,
                        false};
}

static inline void add(BwTraceRow row)
{
    if (count < plain_until) {
        rows[count++] = row;
    } else {
        add_with_care(row);
    }
}

static inline size_t soft_tlb_index(unsigned mmu_idx, uint64_t vaddr)
{
    return vaddr >> BW_PAGE_BITS & bw_cpu->neg.tlb.f[mmu_idx].mask >> CPU_TLB_ENTRY_BITS;
}

/* The access has just been through this slot, which keeps its frame even if it was evicted. */
static inline uint64_t soft_tlb_target(unsigned mmu_idx, uint64_t vaddr)
{
    return bw_cpu->neg.tlb.d[mmu_idx].fulltlb[soft_tlb_index(mmu_idx, vaddr)].phys_addr |
           BW_IN_PAGE(vaddr);
}

static inline uint64_t as_guest_sees(unsigned mmu_idx, uint64_t vaddr)
{
    return is_mmu_index_32(mmu_idx) ? (uint32_t)vaddr : vaddr;
}

static inline BwTraceRow data_row(BwPosition here, uint64_t vaddr, uint64_t value, unsigned size,
                                  BwSite site)
{
    BwTraceRow row = cpu_row(here, as_guest_sees(site.mmu_idx, vaddr),
                             soft_tlb_target(site.mmu_idx, vaddr), value, size, site.access);

    row.locked = site.locked;
    return row;
}

static NOINLINE void add_data(BwPosition here, uint64_t vaddr, uint64_t value, BwSite site)
{
    unsigned first = MIN(site.size, BW_PAGE_SIZE - BW_IN_PAGE(vaddr));

    value = site.swapped ? bswap64(value) >> (64 - 8 * site.size) : value;
    add(data_row(here, vaddr, value, first, site));
    if (first < site.size) {
        add(data_row(here, vaddr + first, value >> 8 * first, site.size - first, site));
    }
}

/* Inside a block, EIP is right only about the page. */
static inline uint64_t linear_pc(BwSite site, uint64_t cs_base)
{
    return BW_PAGE_OF(bw_env->eip + cs_base) | site.page_offset;
}

static inline BwPosition position_of(BwSite site)
{
    uint64_t cs_base = bw_env->segs[R_CS].base;

    return (BwPosition){bw_now() - site.instructions_left,
                        bw_env->hflags & HF_CS64_MASK
                            ? linear_pc(site, 0)
                            : (uint32_t)(linear_pc(site, cs_base) - cs_base)};
}

static NOINLINE void add_probed_data(uint64_t vaddr, uint64_t value, BwSite site)
{
    BwPosition here = position_of(site);

    if (likely(count < plain_until && !site.swapped &&
               BW_IN_PAGE(vaddr) + site.size <= BW_PAGE_SIZE)) {
        rows[count++] = data_row(here, vaddr, value, site.size, site);
    } else {
        add_data(here, vaddr, value, site);
    }
}

void bw_probe_data(uint64_t vaddr, uint64_t value, BwSite site)
{
    if (as_guest_sees(site.mmu_idx, vaddr) - hull_first <= hull_span) {
        add_probed_data(vaddr, value, site);
    }
}

static void helper_access(uint64_t vaddr, uint64_t low, uint64_t high, uint32_t oi, bool is_store,
                          uintptr_t ra)
{
    unsigned size = memop_size(get_memop(oi));
    BwSite site = {.size = MIN(size, 8),
                   .access = is_store ? BW_ACCESS_WRITE : BW_ACCESS_READ,
                   .mmu_idx = get_mmuidx(oi),
                   .swapped = get_memop(oi) & MO_BSWAP};

    if (bw_filter.actors >> BW_ACTOR_CPU & 1 && bw_filter.accesses >> site.access & 1 &&
        as_guest_sees(site.mmu_idx, vaddr) - hull_first <= hull_span) {
        BwPosition here = bw_position(ra);

        add_data(here, vaddr, low, site);
        if (size > 8) {
            add_data(here, vaddr + 8, high, site);
        }
    }
}

/* A block runs on after the soft TLB has lost its page. Returns NULL for code in MMIO. */
static const uint8_t *code_at(unsigned mmu_idx, uint64_t pc, uint64_t *paddr)
{
    const CPUTLBEntry *entry = &bw_cpu->neg.tlb.f[mmu_idx].table[soft_tlb_index(mmu_idx, pc)];
    const BwTranslation *cached;

    if (entry->addr_code == BW_PAGE_OF(pc)) {
        *paddr = soft_tlb_target(mmu_idx, pc);
        return (const uint8_t *)(entry->addend + pc);
    }
    if ((cached = bw_tlb_find(pc))) {
        *paddr = bw_leaf_target(cached->leaf, bw_translation_bits(cached), pc);
    } else if (!bw_translate(pc, paddr)) {
        *paddr = 0;
        return NULL;
    }
    *paddr &= x86_get_a20_mask(bw_env);
    return bw_map_host(*paddr);
}

static NOINLINE void add_fetch(uint64_t start, BwSite site)
{
    BwPosition here = position_of(site);

    for (unsigned done = 0, size; done < site.size; done += size) {
        uint64_t pc = as_guest_sees(site.mmu_idx, start + done), paddr, value = 0;
        const uint8_t *code = code_at(site.mmu_idx, pc, &paddr);

        size = MIN(MIN(site.size - done, 8), BW_PAGE_SIZE - BW_IN_PAGE(pc));
        if (code && BW_IN_PAGE(pc) <= BW_PAGE_SIZE - 8) {
            value = ldq_le_p(code);
        } else if (code) {
            memcpy(&value, code, size);
        }
        add(cpu_row(here, pc, paddr, value, size, BW_ACCESS_FETCH));
    }
}

void bw_probe_fetch(BwSite site)
{
    uint64_t pc = bw_env->hflags & HF_CS64_MASK
                      ? linear_pc(site, 0)
                      : (uint32_t)linear_pc(site, bw_env->segs[R_CS].base);

    if (pc - hull_first <= hull_span) {
        add_fetch(pc, site);
    }
}

static void before_write(const BwEvent *event, uint64_t paddr, const uint8_t *bytes, size_t size,
                         uintptr_t ra G_GNUC_UNUSED)
{
    BwActor actor = event->kind == BW_MMU   ? BW_ACTOR_MMU
                    : event->kind == BW_DMA ? BW_ACTOR_DMA
                                            : BW_ACTOR_PATCH;

    for (size_t done = 0; bw_filter.actors >> actor & 1 && done < size; done += 8) {
        BwTraceRow row = {event->time, event->rip,          bw_env->cr[3],   0,     paddr + done,
                          0,           MIN(size - done, 8), BW_ACCESS_WRITE, actor, bw_vcpu->number,
                          false};

        memcpy(&row.value, bytes + done, row.size);
        add_with_care(row);
    }
}

static bool has_enough(void)
{
    return count >= enough;
}

static void stop_tracing(void *opaque G_GNUC_UNUSED)
{
    is_tracing = false;
    plain_until = 0;
}

void bw_observe_accesses(BwObserver observer, uint64_t until, size_t rows_enough)
{
    BwByteRange hull = bw_filter_hull();
    BW_DEFER(stop_tracing, NULL);

    observer.before_write = before_write;
    observer.helper_access = helper_access;
    hull_first = hull.first;
    hull_span = hull.last - hull.first;
    enough = rows_enough;
    count = plain_until = repeated = repeated_end = 0;
    is_tracing = true;
    bw_player_observe(&observer, until);
}

const BwTraceRow *bw_take_accesses(size_t *found)
{
    *found = count;
    count = repeated = repeated_end = 0;
    return rows;
}

const BwTraceRow *bw_gather_accesses(const BwProbes *probes, uint64_t until, size_t rows_enough,
                                     size_t *found)
{
    bw_observe_accesses((BwObserver){.is_done = has_enough, .probes = probes}, until, rows_enough);
    return bw_take_accesses(found);
}
