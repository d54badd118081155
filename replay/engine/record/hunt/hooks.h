/* The calls that the patches make from QEMU while this engine hunts. */
#pragma once

extern bool bw_is_hunting;

/* steady.c */
int64_t bw_steady_ns(void);
void bw_steady_random(void *buffer, size_t size);

/* run.c. The guest asks to power off or to reboot, for a ShutdownCause. */
void bw_on_guest_end(int cause, int exit_code);
