/*
 * Notes which bytes of code an interval runs, for the index. Each translated block leaves the mark
 * of machine/memory/store_marks.h when it is entered, so it counts as a whole.
 */
#pragma once

#include "engine/format/written_bytes.h"
#include "engine/machine/observer.h"

extern const BwProbes bw_code_probes;

/* Starts from nothing. */
void bw_code_begin(void);

/* Adds the blocks' bytes under each linear address through which the CPU could run them. */
void bw_code_add_blocks(BwWrites *code);
