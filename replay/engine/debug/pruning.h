/* Tells from the index, the summaries and the page versions where no trigger can be hit. */
#pragma once

/* Some bytes of a page in the index of written bytes. */
typedef struct BwIndexKey {
    uint64_t key, first, size;
} BwIndexKey;

/* Appends such rows. A write or a breakpoint hits only where the index has one of their bytes. */
void bw_pruning_index_keys(GByteArray *out);

/* Lets the next two functions assume that those do not hit, until the stops are set again. */
void bw_pruning_rule_out(bool writes, bool code);

/* False only if there is sure to be no hit: at all, or in the leg at this time. */
bool bw_pruning_may_hit(void);
bool bw_pruning_may_hit_in_leg(uint64_t time);
