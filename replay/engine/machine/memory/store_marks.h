/*
 * Marks each byte of RAM that the CPU stores to, with a second store in the generated code. That is
 * much cheaper than a call. It needs the RAM of a replay, which is one block.
 */
#pragma once

#include "engine/machine/store_mark_hooks.h"

/* The CPU may store to a page, or run it, through these addresses: PAGE_WRITE and PAGE_EXEC. */
typedef struct BwMapping {
    uint64_t vaddr, paddr, offset, rights;
} BwMapping;

/* Starts with no marks and no mappings. False if there is no memory for the marks. */
bool bw_marks_begin(void);

/* What stores leave from now on. With 0, they leave nothing. */
void bw_marks_choose(uint8_t mark);

/* Of BwMapping: those since the beginning, each once. */
const GArray *bw_marks_mappings(void);

/* Shows the marks of each page that RAM counts as written, and wipes them. */
void bw_marks_take(void (*visit)(uint64_t offset, const uint8_t *marks));

/* Call it before the CPU gets any other RAM. */
void bw_marks_remove_from_code(void);
