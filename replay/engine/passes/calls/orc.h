/*
 * Unwinds the stack of an x86-64 Linux as the kernel itself does: with the ORC tables in its
 * memory, or by frame pointers if it has none. That takes about a microsecond, so a pass can afford
 * it at each allocation.
 */
#pragma once

#define BW_DEEPEST_STACK 48

typedef struct BwOrcLayout {
    /* The kernel's two tables, and how many entries each has. */
    uint64_t ips, entries, count;
    /* The type of the entries for plain calls: 0 before Linux 6.4, and 2 since. */
    uint64_t call_type;
    /* The head of the list of modules, and how far from a module's link its tables are named. */
    uint64_t modules, module_ips, module_entries, module_count;
} BwOrcLayout;

void bw_orc_choose(const BwOrcLayout *layout);

/*
 * From the first instruction of a function, which is at `pc`. It returns the count of addresses.
 * One that is no return address, such as the first or an interrupted one, has its top bit cleared.
 */
unsigned bw_orc_unwind(uint64_t pc, uint64_t stack[BW_DEEPEST_STACK]);
