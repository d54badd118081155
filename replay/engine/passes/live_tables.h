/*
 * The page tables that are reachable from a set of roots, kept in step with memory. A table is an
 * address read at one level in one format, so the frames of recursive tables hold several. Links
 * lead one level down, so counting references is exact.
 */
#pragma once

#include "engine/machine/mmu/walk.h"

typedef struct BwTable BwTable;

struct BwTable {
    uint64_t address;
    BwPaging paging;
    unsigned level;
    unsigned references;
    /* Tables count from 0 in the order of their births. */
    unsigned number;
    /* The next table in the same frame. */
    BwTable *sibling;
    /* One for each entry, above level 1. */
    BwTable *children[];
};

typedef struct BwTableObserver {
    void (*born)(const BwTable *table);
    /* `child` is NULL when the entry stops leading to a table, or its own table dies. */
    void (*linked)(const BwTable *parent, uint64_t entry, const BwTable *child);
    /* The frame holds no table any more. It may be NULL. */
    void (*freed)(uint64_t frame);
} BwTableObserver;

/* Forgets all tables, and the observer. */
void bw_tables_reset(void);
void bw_tables_observe(const BwTableObserver *observer);

/* NULL if the root is not in RAM. */
BwTable *bw_tables_hold(BwRoot root);

/* Releases take effect in bw_tables_settle, so that a table that only moves does not die. */
void bw_tables_release(BwTable *table);

/* Tracks what this 8-byte word holds now. */
void bw_tables_reread(uint64_t word);
void bw_tables_reread_all(void);
void bw_tables_settle(void);

/* The first table in a frame, or NULL. */
const BwTable *bw_tables_in(uint64_t frame);
bool bw_table_covers(const BwTable *table, uint64_t address);
