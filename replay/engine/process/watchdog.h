/* A thread that ends the engine, whatever the others are doing. */
#pragma once

/* The engine exits this long after its parent has died, or has closed its end of the socket. */
void bw_watchdog_start(int socket, unsigned grace_seconds);

/* From now on, a replay of a machine with this much RAM has a cap on its memory. */
void bw_watchdog_cap_memory(uint64_t ram_size);

/* A request or an interval begins, and has a cap on its processor time. Or the request is over. */
void bw_watchdog_begin_work(void);
void bw_watchdog_end_work(void);
