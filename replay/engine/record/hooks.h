/* The calls that the patches make from QEMU's main loop into recorder.c. */
#pragma once

void bw_before_poll(void);
void bw_after_poll(void);
void bw_on_shutdown(void);
