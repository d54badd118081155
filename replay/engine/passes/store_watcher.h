/*
 * Reports each change to a chosen set of frames, whoever makes it and through whichever mapping.
 *
 * QEMU shows a store before it happens, and not its value. So the old words are noted, and are
 * compared with memory before anything else can write there. The CPU's stores within one step
 * count as one change to a word.
 */
#pragma once

#include "engine/machine/mmu/walk.h"
#include "engine/machine/tcg/steps.h"

/* The numbers are part of the file format. */
typedef enum BwWriter { BW_BY_CPU, BW_BY_MMU, BW_BY_DMA } BwWriter;

/* As a row of pte_changes. The tracer reports aligned 8-byte words, with no level. */
typedef struct BwChange {
    uint64_t entry, time, turn, level, old, new, writer, rip, cr3;
} BwChange;

typedef struct BwStoreWatcher {
    /* When this turns true for a frame, flush the soft TLB. */
    bool (*watches)(uint64_t frame);
    void (*changed)(const BwChange *word);

    /* The rest may be NULL. */

    /* Whether after_step must follow at once on a store to this frame. */
    bool (*is_urgent)(uint64_t frame);
    void (*after_step)(void);
    /* The root may be about to change. after_step follows at once. */
    void (*control_write)(void);
    /* The CPU is about to store there, whether or not that changes anything. */
    void (*storing)(uint64_t paddr, BwPosition here);
} BwStoreWatcher;

/* Replays from now up to a time with the tracer on. */
void bw_watch_stores(const BwStoreWatcher *tracer, uint64_t until);
void bw_stores_abandon(void);

/* The entries that a change to a word changes, in a table of this format. Returns 0 to 2. */
unsigned bw_entries_changed(const BwChange *word, BwPaging paging, BwChange entries[2]);

/* For the player and its driver. All do nothing unless a tracer is on. */
bool bw_stores_watches(uint64_t paddr);
void bw_stores_before_store(uint64_t paddr, unsigned size, uintptr_t ra);
void bw_stores_before_write(uint64_t paddr, unsigned size, const BwEvent *event);
void bw_stores_after_write(BwWriter writer);
void bw_stores_control_write(void);
void bw_stores_after_step(void);
