/* The machine that replays: a CPU and RAM, with no devices. */
#pragma once

#define BW_BOARD "backwalk-player"

/* Gives the board its RAM. The host backs only the pages that the replay touches. */
void bw_board_add_ram(uint64_t size);
