/* Finds what the guest read from its drives and wrote to them, by replaying. */
#pragma once

/*
 * Appends the content of some of an interval's reads and writes. They are numbered together from
 * 0, and `numbers` is sorted.
 */
void bw_disk_contents(uint32_t interval, const uint64_t *numbers, size_t count, GByteArray *out);

/* As bw_player_verify, and it checks the content of each read and write too. */
void bw_verify_with_disks(uint32_t interval);
