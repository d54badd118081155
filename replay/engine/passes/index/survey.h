/*
 * The index's first pass: replays one interval, tracks which frames are page tables, and reports
 * every change to them. Tables come and go at the end of a step.
 *
 * A root is live while it is in the CR3 of any CPU with paging on, whether that CPU is running,
 * parked or halted. When the last CPU leaves it, by a write to CR3, a reset or an unplug, the root
 * is idle. It is still tracked for as long as it maps the instruction at which that CPU left. Once
 * it does not, its frame has been reused.
 */
#pragma once

typedef struct BwIdleRoot {
    uint64_t address, paging, exit_page;
} BwIdleRoot;

typedef struct BwRootChange {
    uint64_t address, paging, time, live;
} BwRootChange;

/* `child` is the address of the table that the entry now points to, or UINT64_MAX. */
typedef struct BwLinkChange {
    uint64_t entry, level, paging, time, child;
} BwLinkChange;

/* A frame becomes a page table. */
typedef struct BwBirth {
    uint64_t address, paging, level;
    /* The first time at which it is a table. */
    uint64_t time;
    /* The number of its page in RAM. */
    uint64_t page;
    /* Bit n is set if entry n is not zero then. */
    uint8_t filled[128];
} BwBirth;

/*
 * `guess` is the idle roots at the interval's start, and `likely` is for unborn.h. Appends eight
 * sections to `out`, each after its size in 64 bits: the part of the guess that was possible, the
 * idle roots at the end, BwChange rows, BwRootChange rows, BwLinkChange rows, BwBirth rows, the
 * blobs of writes.h, and some BwOrigin rows.
 */
void bw_survey(uint32_t interval, const BwIdleRoot *guess, size_t count, const BwIdleRoot *likely,
               size_t likely_count, GByteArray *out);

/* The same for an interval that does not replay: the tables come and go at its end, unchanged. */
void bw_survey_without_replay(uint32_t interval, const BwIdleRoot *guess, size_t count,
                              GByteArray *out);
