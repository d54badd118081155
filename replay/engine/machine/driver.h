/*
 * The CPU, the MMU and memory are the same code when recording and when replaying. The driver is
 * all that differs: the recorder asks devices and writes the log, and the player reads it.
 */
#pragma once

#include "engine/format/event.h"

struct BwFill;

typedef struct BwDriver {
    /* Whether there are devices behind the CPU. */
    bool live;
    /* Fills in the value or data of an input. A size of 0 makes an MSR access fault. */
    void (*input)(BwEvent *event);
    /* A port or MMIO write, with whatever it sets off at once. */
    void (*output)(const BwEvent *event);
    /* Something that the CPU did by itself, and that people look for in the log. */
    void (*note)(const BwEvent *event);
    /* Carries out an accessed- or dirty-bit write, or the part of it that the hardware made. */
    void (*mmu_write)(const BwEvent *event, uintptr_t ra);
    /* CR0, CR3 or CR4 is about to be written. */
    void (*control_write)(void);

    /* The rest may be NULL. */

    /* Makes the page at this RAM offset hold its true content. */
    void (*need_page)(uint64_t offset);
    /* Whether to stop before the instruction at `pc` runs as the step at `time`. */
    bool (*breaks_at)(uint64_t pc, uint64_t time);
    /* As bw_page_watch_flags and bw_on_watched_access. */
    int (*watch_flags)(uint64_t vaddr, uint64_t paddr);
    void (*watched_access)(uint64_t vaddr, uint64_t paddr, unsigned size, int flags, uintptr_t ra);
    /*
     * Sees each fill of the soft TLB while paging is on, and returns the kinds of access to that
     * page that it wants to see every time. After a fetch of that kind it must evict the page.
     */
    int (*filling)(const struct BwFill *fill);
} BwDriver;

extern const BwDriver *bw_driver;
