/*
 * The CPU as bytes: packed little-endian fields, in the order of the tables in state.c. Both
 * layouts are part of the file format. The state is what changes; the model is what does not.
 */
#pragma once

/* Between two steps only. */
GBytes *bw_state_save(void);

size_t bw_state_size(void);

/* False if it is malformed. Leaves the TLB model alone. */
bool bw_state_load(GBytes *state);

void bw_state_set_flags(uint64_t rflags);
/* Takes over the flags that a mark does not go by from a recording made on hardware. */
void bw_state_adopt_unsure_flags(uint64_t recorded);

/* Says how the CPU differs from a state, beyond how hardware may differ from TCG. NULL if not. */
char *bw_state_differences(GBytes *recorded);

/* A line "name size" for each field of the state. */
char *bw_state_layout(void);

GBytes *bw_model_save(void);
bool bw_model_load(GBytes *model);

/* A mark's hash of the vector registers, and of the x87 registers that are in use. */
uint64_t bw_vector_hash(void);
