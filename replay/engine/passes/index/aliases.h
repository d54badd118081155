/*
 * Through which virtual addresses a frame could be reached at any time in an interval, in any live
 * root. It keeps every value that an entry had, with no times, so it may name too many.
 */
#pragma once

#include "engine/passes/live_tables.h"

void bw_aliases_reset(void);

/* Give it every table since bw_tables_reset, every link, and each new value of a table's word. */
void bw_aliases_note_table(const BwTable *table);
void bw_aliases_note_link(const BwTable *parent, uint64_t entry, const BwTable *child);
void bw_aliases_note_word(const BwTable *table, uint64_t address, uint64_t value);

/* Stands for more addresses than are worth listing. It is no page's address. */
#define BW_COUNTLESS UINT64_MAX

/* `frames` are sorted. Calls `found` with the index of a frame and an address, perhaps twice. */
void bw_aliases_find(const uint64_t *frames, size_t count,
                     void (*found)(size_t frame, uint64_t vaddr));
