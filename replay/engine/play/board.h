/* The machine that replays: CPUs and RAM, with no devices. */
#pragma once

#define BW_BOARD "backwalk-player"

/* Gives the board its RAM. The host backs only the pages that the replay touches. */
void bw_board_add_ram(uint64_t size);

/* Builds CPUs until there are this many. A new one is not present yet. */
void bw_board_need_cpus(unsigned count);

/* Zeroes the RAM that is no part of the recording, and returns its offset. It has the first size.
 */
uint64_t bw_board_blank_scratch(uint64_t size);
