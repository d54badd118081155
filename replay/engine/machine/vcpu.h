/*
 * All that the engine keeps about one CPU, beside QEMU's own CPUState. One CPU runs at a time, and
 * code that speaks of "the CPU" means that one. The time, RAM, translated code and the jump cache
 * belong to the whole machine.
 */
#pragma once

#include "engine/format/event.h"
#include "engine/format/limits.h"
#include "engine/machine/hooks.h"
#include "engine/machine/tlb_table.h"

/* What a handler that returns gives back to the code that it interrupted. */
typedef struct BwContext {
    uint64_t stack;
    uint64_t cs;
    /* The address space, in user mode only: a kernel thread borrows any. */
    uint64_t root;
} BwContext;

/* The delivery of an interrupt, a fault, a trap or an INT n. */
typedef struct BwDelivery {
    uint64_t time;
    uint64_t rip;
    BwContext context;
} BwDelivery;

/* The exceptions of the current step. */
typedef struct BwExceptions {
    /* The longest chain has a benign one, a contributory one, a page fault and three more. */
    struct {
        uint64_t address, value;
    } chain[8];
    /* How many there are, and how many of them the observer has seen. */
    unsigned count, reported;
} BwExceptions;

typedef struct BwVcpu {
    CPUState *cpu;
    uint8_t number;
    /* False while its slot on the board is empty. */
    bool present;
    /* Its TLB has not changed since machine/tcg/cpus.c last loaded or saved it. */
    bool tlb_is_known;
    /* How many times it has run PAUSE. Only the recorder's schedule depends on this. */
    uint64_t pauses;

    /* Generated code is running, and its whole block is charged to the budget. */
    bool in_block;
    /*
     * The step at bw_now() has had side effects, such as the walk for its fetch. It must run before
     * anything may stop, interrupt or save the machine.
     */
    bool step_open;
    /* Whether it is looking for a block: from the execution loop, or between two blocks. */
    enum { BW_NO_LOOKUP, BW_TRANSLATING, BW_CHAINING } lookup;
    /* Whether the current step has hit a data breakpoint in DR0 to DR3. */
    bool hit_data_breakpoint;
    BwDelivery last_delivery;

    BwExceptions exceptions;

    /* The TLB model: see mmu/tlb.h. */
    struct {
        BwTlbTable global, pdptes;
        /* The entries of each PCID, a list of those that are in use, and their count in all. */
        struct BwTlbSpace *spaces[BW_PCID_COUNT], *in_use;
        size_t in_spaces;
    } tlb;

    struct {
        /* 32-bit code has reached past 4 GiB, so a page may be held under a second address. */
        bool wraps;
        /* It must be emptied when the current step ends: see mmu/coherent_tlb.h. */
        bool expired;
        /* The fills that a write to CR3 must drop. Each is a page's address plus its MMU mode. */
        size_t local_count;
        uint64_t local_pages[1024];
    } soft_tlb;

    /* Code in MMIO may be translated more than once for its step, but is read only once. */
    struct {
        unsigned count;
        BwEvent reads[32];
    } mmio_fetches;

    /* NULL unless it is being recorded under KVM. */
    struct BwKvmVcpu *kvm;
} BwVcpu;

/* The running CPU, and shortcuts to QEMU's state of it. */
extern BwVcpu *bw_vcpu;
extern CPUState *bw_cpu;
extern CPUX86State *bw_env;

extern BwVcpu bw_vcpus[BW_MOST_CPUS];
/* One more than the highest number of a CPU that has been present so far. */
extern unsigned bw_vcpu_count;

/* Puts one of QEMU's CPUs into its slot. */
BwVcpu *bw_vcpu_add(CPUState *cpu);

/* Points the shortcuts at a CPU, and returns the one before. To run it, use bw_switch_to. */
BwVcpu *bw_look_at(BwVcpu *vcpu);
/* Looks at the next present CPU. After the last, it looks at `back` and returns NULL. */
BwVcpu *bw_look_at_next(BwVcpu *after, BwVcpu *back);

/*
 * Each runs its body as if another CPU were the running one. The body may not make a step, nor
 * leave by break or return.
 */
#define BW_WITH_CPU(vcpu)                                                                          \
    for (BwVcpu *bw_before = bw_look_at(vcpu); bw_before; bw_look_at(bw_before), bw_before = NULL)
#define BW_FOR_EACH_CPU                                                                            \
    for (BwVcpu *bw_back = bw_vcpu, *bw_at = NULL; (bw_at = bw_look_at_next(bw_at, bw_back));)

/* Does the work that QEMU has queued for its CPUs. The caller holds the BQL. */
void bw_do_queued_work(void);
bool bw_has_queued_work(void);

/* Flushes QEMU's soft TLB on every CPU. The guest cannot tell, since the TLB model stays. */
void bw_flush_soft_tlbs(void);

/* The board wires the A20 gate to the first CPU only. */
static inline int32_t *bw_a20_mask(void)
{
    return &cpu_env(bw_vcpus[0].cpu)->a20_mask;
}

static inline bool bw_is_translating(void)
{
    return bw_vcpu->lookup == BW_TRANSLATING;
}

/* A lookup between two chained blocks may be followed by a stop, so it must not set A bits. */
static inline bool bw_may_walk(void)
{
    return bw_vcpu->lookup != BW_CHAINING;
}
