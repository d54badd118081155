/*
 * The one way to watch a replay. The debugger and every pass fill in the callbacks that they need,
 * and leave the others NULL. An observer changes nothing that the guest can see.
 *
 * A callback that is given `ra` may call bw_stop_after_step. That can start the instruction again,
 * and the callback is then called a second time.
 */
#pragma once

#include "engine/machine/vcpu.h"

struct BwFill;
struct BwScreenChange;
struct BwTranslation;

/*
 * Calls that are compiled into generated code. They stay there when their observer has gone, since
 * removing them means translating all code again, until an observer brings other probes.
 */
typedef struct BwProbes {
    /* Edits the block's TCG operations, which are complete but not yet compiled. */
    void (*add)(TranslationBlock *block);
    /* What the block at this address needs in its cflags. It may be NULL. */
    uint32_t (*cflags)(uint64_t pc);
} BwProbes;

typedef struct BwObserver {
    /* Whether to stop before the instruction at `pc` runs as the step at `time`. */
    bool (*breaks_at)(uint64_t pc, uint64_t time);
    /* The player has run from the time `start`, and is between two steps. */
    void (*after_steps)(uint64_t start);
    /* Whether the player should stop here, short of its goal. */
    bool (*is_done)(void);
    /* The running CPU is about to be parked, in a step of its own, and this one to run. */
    void (*switching)(BwVcpu *to);
    /* An exception is about to be delivered, or to turn into a double fault. */
    void (*exception)(const BwEvent *exception);
    /* The CPU writes to a device: to a port, to MMIO, or to one of the APIC's MSRs. */
    void (*output)(const BwEvent *write);
    /* A drive completes a request. RAM is as the recorder saw it then. */
    void (*disk)(const BwEvent *request);

    /*
     * Which accesses to this page go to watched_access: BP_MEM_READ, BP_MEM_WRITE or both. The soft
     * TLB remembers the answer, so flush it when the answer grows.
     */
    int (*watch_flags)(uint64_t vaddr, uint64_t paddr);
    void (*watched_access)(uint64_t vaddr, uint64_t paddr, unsigned size, int flags, uintptr_t ra);
    /*
     * The MMU, DMA or a patch is about to leave these bytes in one page. It is called for each
     * physical address of that page, and after_write is called once.
     */
    void (*before_write)(const BwEvent *event, uint64_t paddr, const uint8_t *bytes, size_t size,
                         uintptr_t ra);
    void (*after_write)(const BwEvent *event);
    /* Video memory has been written through the VGA's window, or the card's registers have. */
    void (*screen_changed)(const struct BwScreenChange *change);

    /* CR0, CR3 or CR4 is about to be written. */
    void (*control_write)(void);
    /*
     * Sees each fill of the soft TLB while paging is on, and returns the kinds of access to that
     * page that it wants to see every time. After a fetch of that kind it must evict the page.
     */
    int (*filling)(const struct BwFill *fill);
    /* The log has put this into the TLB model, perhaps long before any access uses it. */
    void (*cached_from_log)(const struct BwTranslation *translation, uintptr_t ra);
    /* A walk is about to go on from fill->start. It has no translation yet, and may fault. */
    void (*resuming)(const struct BwFill *fill);
    /* One entry leaves the TLB model: by INVLPG or INVPCID, by a fault, or for a new walk. */
    void (*dropping)(const struct BwTranslation *translation, uintptr_t ra);
    /* Many are about to leave it. The arguments are those of bw_tlb_flush. */
    void (*clearing)(int pcid, unsigned kinds);
    /*
     * The guest invalidates one address of a PCID. With NULL, it flushes all of that PCID, or of
     * BW_EVERY_PCID, and stays in its address space.
     */
    void (*invalidating)(const uint64_t *vaddr, int pcid);

    const BwProbes *probes;
    /* A load or a store that one of QEMU's helpers has just made, which no probe sees. */
    void (*helper_access)(uint64_t vaddr, uint64_t low, uint64_t high, uint32_t oi, bool is_store,
                          uintptr_t ra);
} BwObserver;

extern BwObserver bw_observer;
/* Those in the translated code, or NULL. */
extern const BwProbes *bw_probes;

/* Between two steps: replaces the observer with a copy of this one, or with none. */
void bw_observe(const BwObserver *observer);

#define BW_NOTIFY(callback, ...)                                                                   \
    (bw_observer.callback ? bw_observer.callback(__VA_ARGS__) : (void)0)
