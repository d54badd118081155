/*
 * Tracks the blocks that are chained by direct jumps. They run with no lookup, so a summary must
 * count them all as run. A chain stays within one page. Chains are unlinked now and then, so that
 * code which no longer runs drops out of the summaries.
 */
#pragma once

/* Makes the exit `slot` of one block jump straight to another. */
void bw_chains_link(TranslationBlock *from, unsigned slot, TranslationBlock *to);

/* A bit for each 64 bytes of a page of RAM. */
uint64_t bw_chains_lines(uint32_t page);

/* Between two steps. A page that keeps running is cut ever less often, counted in intervals. */
void bw_chains_cut_if_due(uint32_t page, uint32_t interval);
