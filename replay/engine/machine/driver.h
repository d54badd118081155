/*
 * The CPU, the MMU and memory are the same code when recording and when replaying. The driver is
 * all that differs: the recorder asks devices and writes the log, and the player reads it.
 */
#pragma once

#include "engine/format/event.h"

struct BwScreenChange;

typedef struct BwDriver {
    /* Whether there are devices behind the CPU. */
    bool live;
    /* Fills in the value or data of an input. A size of 0 makes an MSR access fault. */
    void (*input)(BwEvent *event);
    /* A port or MMIO write, with whatever it sets off at once. */
    void (*output)(const BwEvent *event);
    /* The CPU is about to access the VGA's window, in a recording made on hardware. */
    void (*before_vga_access)(const BwEvent *access);
    /* Video memory has been written through that window, or the card's registers. It may be NULL.
     */
    void (*screen_changed)(const struct BwScreenChange *change);
    /* An instruction is about to reach a port or MMIO. It may be NULL, and need not return. */
    void (*before_device)(uintptr_t ra);
    /* Something that the CPU did by itself, and that people look for in the log. */
    void (*note)(const BwEvent *event);
    /* Carries out an accessed- or dirty-bit write, or the part of it that the hardware made. */
    void (*mmu_write)(const BwEvent *event, uintptr_t ra);
    /*
     * Where the log says what the TLB holds, these two play its events. The first does so for a
     * miss, and returns false if the hardware had none. The second comes before a write to CR3.
     */
    bool (*refill)(uint64_t vaddr, uintptr_t ra);
    void (*new_root)(uint64_t cr3, uintptr_t ra);
    /* CR0, CR3 or CR4 is about to be written. */
    void (*control_write)(void);
    /* Makes the page at this RAM offset hold its true content. It may be NULL. */
    void (*need_page)(uint64_t offset);
    /* The CPU's store to this RAM offset will be the page's first change. It may be NULL. */
    void (*before_store)(uint64_t offset);
    /* The `result` event of the current step, or NULL. Without this, the host's CPU is asked. */
    const BwEvent *(*logged_result)(uintptr_t ra);
} BwDriver;

extern const BwDriver *bw_driver;

/* Each passes an access of the current step to the driver. */
uint64_t bw_input(BwEventKind kind, uint64_t address, unsigned size, uintptr_t ra);
void bw_output(BwEventKind kind, uint64_t address, unsigned size, uint64_t value, uintptr_t ra);
