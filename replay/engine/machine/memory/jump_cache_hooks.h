/* The call that the patches make when a translated block has been invalidated. */
#pragma once

void bw_jumps_doubt_blocks(void);
