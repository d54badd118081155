/* Tells all that a step does: its instruction, its accesses, and the registers around it. */
#pragma once

typedef struct BwStepReport {
    uint64_t cpu;
    /* Whether an instruction began, a handler was entered, and the first exception or all ones. */
    uint64_t began, delivered, vector;
    /* The instruction. It has no bytes if it was fetched from MMIO. */
    uint64_t code_size, access_count;
    uint8_t code[16];
} BwStepReport;

/* It lies in one page. A helper such as XSAVE's counts as accessing its whole operand. */
typedef struct BwStepAccess {
    uint64_t time, vaddr, paddr, size;
    uint8_t is_write, writer, is_virtual, is_device;
    uint32_t in_delivery;
} BwStepAccess;

/*
 * Replays up to a time in the same turn. It appends a report, the accesses, and the CPU's state
 * before and after. Then come the bytes of each virtual access, before it and at the end.
 */
void bw_report_steps(uint64_t until, GByteArray *out);
