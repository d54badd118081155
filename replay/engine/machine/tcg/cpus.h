/*
 * All CPUs as bytes, in the form of a checkpoint's columns `cpu` and `tlb`. With one CPU these are
 * just its state and its TLB. Call these between two steps.
 */
#pragma once

/* This is also the form in the file. */
typedef struct BwRoster {
    uint32_t running;
    /* A bit for each CPU. */
    uint32_t present;
} BwRoster;

BwRoster bw_cpus_roster(void);

GBytes *bw_cpus_save_states(void);
GBytes *bw_cpus_save_tlbs(void);

/* The same in two parts. The second takes longer, works in place, and suits any thread. */
GBytes *bw_cpus_save_unsorted_tlbs(void);
void bw_cpus_sort_tlbs(GBytes *tlbs, unsigned cpu_count);

/* How many CPUs the states are for, or 0 if they are malformed. */
unsigned bw_cpus_count_in(GBytes *states);

/* The board must have that many CPUs. False if either is malformed. */
bool bw_cpus_load(GBytes *states, GBytes *tlbs);

/* Says how the CPUs differ from these states, as bw_state_differences does. NULL if they do not. */
char *bw_cpus_differences(GBytes *states);
