/* Finds when the guest draws. */
#pragma once

/* Goes to the start of an interval, and tells whether the screen may change in it. */
bool bw_seek_if_screen_changes(uint32_t interval);

/*
 * Appends a BwSpan for each burst of changes in an interval: the first time with one of them, and
 * the first with them all. A burst ends when the screen rests, or when it has gone on for too long.
 */
void bw_list_screen_changes(uint32_t interval, uint64_t shortest_rest, uint64_t longest_burst,
                            GByteArray *out);
