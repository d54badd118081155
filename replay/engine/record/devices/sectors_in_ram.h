/*
 * Finds a sector's content in the guest's RAM, where a replay will find it too. It remembers only
 * where devices have lately read or written, and checks each answer, so it can miss but not err.
 */
#pragma once

#define BW_NOT_IN_RAM UINT64_MAX

/* Until this is called, nothing is remembered. */
void bw_sectors_start(void);

/* A device has mapped this memory, or has written to it. */
void bw_sectors_note(const void *host, uint64_t size);

/* Whether a replay is sure to have this sector at this RAM offset now. */
bool bw_sectors_is_at(const uint8_t *sector, uint64_t offset);

/* A RAM offset of which that is true, or BW_NOT_IN_RAM. */
uint64_t bw_sectors_find(const uint8_t *sector);
