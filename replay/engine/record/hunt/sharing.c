#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/ram.h"
#include "engine/record/hunt/sharing.h"
#include "engine/record/hunt/steady.h"

#define WORD_BITS 3
#define WORDS_IN_PAGE (BW_PAGE_SIZE >> WORD_BITS)
/* After these, only a site's hits with a power of two are followed up. */
#define FIRST_HITS 8
/* A call of a lock's function reaches the lock within this many steps. */
#define CALL_REACH 100
/* Others' watches that lie behind this many of a thread's own are missed, to bound the cost. */
#define MOST_OWN_WATCHES 8
/* The accesses around the stack pointer are a thread's own. */
#define RED_ZONE 128
#define OWN_STACK 1024
#define KERNEL_STACK_BITS 14
#define USER_STACK_BITS 17
#define REGION_BITS 26

/* A chance, and what is needed to judge the accesses that follow it. */
typedef struct Candidate {
    BwChance chance;
    uint64_t thread;
    int64_t ns;
    uint8_t cpu;
    bool takes_interrupts, is_user;
} Candidate;

/* A candidate that waits for a conflict on one word. Links count from 1, and 0 is none. */
typedef struct Watch {
    uint32_t candidate, next;
    bool is_atomic;
} Watch;

typedef struct Word {
    /* Lists of watches: those that any access conflicts with, and those that only a store does. */
    uint32_t stores, loads;
    /* Its last store, which for a lock is the release. */
    int64_t stored_ns : 56;
    uint8_t stored_by;
} Word;

static uint64_t run;
static GArray *candidates, *watches;
/* An array of Words for each physical page that has had a watch in this run. */
static Word **words;
static GArray *pages_with_words;

static struct Cpu {
    bool in_handler;
    int64_t interrupted_ns, woken_ns;
    /* Up to when it has seen each CPU's accesses, by taking a lock that the other had released. */
    int64_t seen_ns[BW_MOST_CPUS];
    /* The latest candidate in new code, counted from 1, if it may have been a call. */
    uint32_t caller;
    uint64_t caller_time;
} cpus[BW_MOST_CPUS];

/* RAM that does not fit below 4 GiB lies above it. */
static uint64_t physical_pages(void)
{
    return (bw_ram_size() + 4 * GiB) >> BW_PAGE_BITS;
}

/* The clock stands still within a block, and this does not. */
static int64_t now_ns(void)
{
    return bw_steady.ns + (int64_t)(bw_now() - bw_steady.time) * BW_NS_PER_STEP;
}

static Word *word_at(uint64_t vaddr, unsigned mmu_idx, bool is_needed)
{
    /* The access has just been through this slot of the soft TLB. */
    size_t slot = vaddr >> BW_PAGE_BITS & bw_cpu->neg.tlb.f[mmu_idx].mask >> CPU_TLB_ENTRY_BITS;
    uint64_t page = bw_cpu->neg.tlb.d[mmu_idx].fulltlb[slot].phys_addr >> BW_PAGE_BITS;

    if (page >= physical_pages() || (!words[page] && !is_needed)) {
        return NULL;
    }
    if (!words[page]) {
        words[page] = g_new0(Word, WORDS_IN_PAGE);
        g_array_append_val(pages_with_words, page);
    }
    return &words[page][BW_IN_PAGE(vaddr) >> WORD_BITS];
}

static bool is_in_user_mode(void)
{
    return (bw_env->hflags & HF_CPL_MASK) == 3;
}

static uint64_t thread_of_control(void)
{
    struct Cpu *cpu = &cpus[bw_vcpu->number];
    unsigned bits = is_in_user_mode() ? USER_STACK_BITS : KERNEL_STACK_BITS;

    cpu->in_handler &= !(bw_env->eflags & IF_MASK);
    return ((bw_env->regs[R_ESP] >> bits) * BW_MOST_CPUS + bw_vcpu->number) * 2 + cpu->in_handler;
}

/* Whether the current access could have come before the candidate's. */
static bool is_racing(const Candidate *first)
{
    const struct Cpu *cpu = &cpus[bw_vcpu->number];

    if (first->cpu != bw_vcpu->number) {
        return cpu->woken_ns < first->ns && cpu->seen_ns[first->cpu] < first->ns;
    }
    return first->takes_interrupts && cpu->interrupted_ns >= first->ns &&
           first->is_user == is_in_user_mode();
}

/* Settles the watches of other threads in one list, and takes them out of it. */
static void note_conflicts(uint32_t *link, uint64_t thread, const BwHuntSite *site)
{
    for (unsigned own = 0; *link && own < MOST_OWN_WATCHES;) {
        Watch *watch = &g_array_index(watches, Watch, *link - 1);
        Candidate *first = &g_array_index(candidates, Candidate, watch->candidate - 1);
        BwConflict conflict = !is_racing(first)                     ? BW_CONFLICT_ORDERED
                              : watch->is_atomic || site->is_atomic ? BW_CONFLICT_ATOMIC
                                                                    : BW_CONFLICT_RACING;

        if (first->thread == thread) {
            own++;
            link = &watch->next;
            continue;
        }
        if (conflict > first->chance.conflict) {
            first->chance.conflict = conflict;
            first->chance.other_code = first->cpu == bw_vcpu->number ? BW_NO_CODE : site->code;
            first->chance.gap_ns = MAX(now_ns() - first->ns, 0);
        }
        *link = watch->next;
    }
}

/* Returns the candidate for this hit of the site, counted from 1, or 0 if it gets none. */
static uint32_t candidate_for(BwHuntSite *site, BwHuntAccess access, uint64_t thread)
{
    if (site->run != run) {
        site->run = run;
        site->hits = 0;
    }
    site->hits += access.is_first_of_instruction;
    if (site->hits > FIRST_HITS && !is_power_of_2(site->hits)) {
        return 0;
    }
    if (access.is_first_of_instruction) {
        Candidate candidate = {
            {site->code,
             site->hits,
             BW_NO_CODE,
             0,
             0,
             site->is_new,
             {0},
             bw_env->eip >> REGION_BITS},
            thread,
            now_ns(),
            bw_vcpu->number,
            bw_env->eflags & IF_MASK,
            is_in_user_mode(),
        };

        g_array_append_val(candidates, candidate);
    }
    return candidates->len;
}

static void add_watch(Word *word, bool is_store, uint32_t candidate, const BwHuntSite *site)
{
    uint32_t *list = is_store ? &word->stores : &word->loads;
    Watch watch = {candidate, *list, site->is_atomic};

    g_array_append_val(watches, watch);
    *list = watches->len;
}

void bw_sharing_note_access(uint64_t vaddr, uint64_t value, BwHuntSite *site, BwHuntAccess access)
{
    struct Cpu *cpu = &cpus[bw_vcpu->number];
    uint64_t thread = thread_of_control();
    uint32_t own = candidate_for(site, access, thread), caller = 0;
    bool is_on_stack = vaddr - bw_env->regs[R_ESP] + RED_ZONE < RED_ZONE + OWN_STACK;
    Word *word;

    if (site->is_new) {
        cpu->caller = is_on_stack && access.is_store ? own : 0;
        cpu->caller_time = bw_now();
    } else if (bw_now() - cpu->caller_time < CALL_REACH) {
        caller = cpu->caller;
    }
    if (is_on_stack || !(word = word_at(vaddr, access.mmu_idx, own || caller || site->is_atomic))) {
        return;
    }
    note_conflicts(&word->stores, thread, site);
    if (access.is_store) {
        note_conflicts(&word->loads, thread, site);
        word->stored_ns = now_ns();
        word->stored_by = bw_vcpu->number;
    } else if (site->is_atomic && !(uint32_t)value) {
        /* A lock is 0 when it is free, and a count of references is not. */
        cpu->seen_ns[word->stored_by] =
            MAX(cpu->seen_ns[word->stored_by], (int64_t)word->stored_ns);
    }
    if (own) {
        add_watch(word, access.is_store, own, site);
    }
    if (caller) {
        add_watch(word, access.is_store, caller, site);
    }
}

void bw_sharing_begin(void)
{
    if (!run++) {
        candidates = g_array_new(false, false, sizeof(Candidate));
        watches = g_array_new(false, false, sizeof(Watch));
        words = g_new0(Word *, physical_pages());
        pages_with_words = g_array_new(false, false, sizeof(uint64_t));
    }
    memset(cpus, 0, sizeof(cpus));
    for (unsigned i = 0; i < pages_with_words->len; i++) {
        g_clear_pointer(&words[g_array_index(pages_with_words, uint64_t, i)], g_free);
    }
    g_array_set_size(pages_with_words, 0);
    g_array_set_size(candidates, 0);
    g_array_set_size(watches, 0);
}

void bw_sharing_note_interrupt(void)
{
    cpus[bw_vcpu->number].in_handler = true;
    cpus[bw_vcpu->number].interrupted_ns = now_ns();
}

void bw_sharing_note_device(void)
{
    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        const CPUState *cpu = bw_vcpus[i].cpu;

        if (bw_vcpus[i].present && cpu->halted && cpu->interrupt_request) {
            cpus[i].woken_ns = bw_steady.ns;
        }
    }
}

GArray *bw_sharing_chances(void)
{
    GArray *found = g_array_new(false, false, sizeof(BwChance));

    for (unsigned i = 0; candidates && i < candidates->len; i++) {
        const BwChance *chance = &g_array_index(candidates, Candidate, i).chance;

        if (chance->conflict || (chance->is_new && chance->hit == 1)) {
            g_array_append_vals(found, chance, 1);
        }
    }
    return found;
}
