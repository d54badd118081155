/* Where hardware and TCG give different results for one instruction. */
#pragma once

/* With BACKWALK_SCRAMBLE_FLAGS set, replays invert undefined flags, to stand in for other CPUs. */
void bw_hardware_init(uint32_t mxcsr_mask);

/* The RIP of the last approximate instruction since the last call, or 0. */
uint64_t bw_take_approximate_rip(void);
