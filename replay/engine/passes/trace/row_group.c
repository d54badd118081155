#include "engine/qemu.h"

#include "engine/passes/trace/row_group.h"

enum { TIME, RIP, CR3, VADDR, PADDR, VALUE, SIZE, ACCESS, ACTOR, CPU, COLUMNS };

static const char *const access_names[] = {
    [BW_ACCESS_READ] = "r", [BW_ACCESS_WRITE] = "w", [BW_ACCESS_FETCH] = "x"};
static const char *const actor_names[] = {[BW_ACTOR_CPU] = "cpu",
                                          [BW_ACTOR_MMU] = "mmu",
                                          [BW_ACTOR_DMA] = "dma",
                                          [BW_ACTOR_PATCH] = "patch"};

/* Columns that lay a power of two apart would all compete for the same lines of the cache. */
#define STAGGER 64

struct BwRowGroup {
    BwChunk *chunks[COLUMNS];
    BwGroupSummary summary;
    /* The rows of the next page. */
    size_t count;
    uint64_t wide[SIZE][BW_PAGE_ROWS + STAGGER];
    uint8_t narrow[COLUMNS - SIZE][BW_PAGE_ROWS + STAGGER];
};

#define NARROW(group, column) ((group)->narrow[(column)-SIZE])

BwRowGroup *bw_row_group_new(void)
{
    BwRowGroup *group = g_new(BwRowGroup, 1);

    for (unsigned i = 0; i < COLUMNS; i++) {
        group->chunks[i] = bw_chunk_new();
    }
    bw_chunk_set_numbers(group->chunks[SIZE], sizeof(uint64_t));
    bw_chunk_set_words(group->chunks[ACCESS], access_names, ARRAY_SIZE(access_names));
    bw_chunk_set_words(group->chunks[ACTOR], actor_names, ARRAY_SIZE(actor_names));
    bw_chunk_set_numbers(group->chunks[CPU], BW_MOST_CPUS - 1);
    group->summary = (BwGroupSummary){.first_time = UINT64_MAX};
    group->count = 0;
    return group;
}

void bw_row_group_free(BwRowGroup *group)
{
    for (unsigned i = 0; i < COLUMNS; i++) {
        bw_chunk_free(group->chunks[i]);
    }
    g_free(group);
}

static void end_page(BwRowGroup *group)
{
    BwChunk **chunks = group->chunks;
    size_t count = group->count;
    BwGroupSummary summary = group->summary;

    QEMU_BUILD_BUG_ON(BW_ACTOR_CPU != 0);
    for (size_t i = 0; i < count; i++) {
        summary.first_time = MIN(summary.first_time, group->wide[TIME][i]);
        summary.last_time = MAX(summary.last_time, group->wide[TIME][i]);
    }
    group->summary = summary;
    bw_chunk_add_deltas(chunks[TIME], group->wide[TIME], count);
    bw_chunk_add_repeating(chunks[RIP], group->wide[RIP], count);
    bw_chunk_add_repeating(chunks[CR3], group->wide[CR3], count);
    bw_chunk_add_optional_deltas(chunks[VADDR], group->wide[VADDR], NARROW(group, ACTOR), count);
    bw_chunk_add_deltas(chunks[PADDR], group->wide[PADDR], count);
    bw_chunk_add_plain(chunks[VALUE], group->wide[VALUE], count);
    for (unsigned column = SIZE; column < COLUMNS; column++) {
        bw_chunk_add_indexes(chunks[column], NARROW(group, column), count);
    }
    group->count = 0;
}

void bw_row_group_add(BwRowGroup *group, const BwTraceRow *rows, size_t count)
{
    for (const BwTraceRow *row = rows; row < rows + count;) {
        size_t at = group->count, end = MIN(BW_PAGE_ROWS, at + (rows + count - row));

        for (; at < end; at++, row++) {
            group->wide[TIME][at] = row->time;
            group->wide[RIP][at] = row->rip;
            group->wide[CR3][at] = row->cr3;
            group->wide[VADDR][at] = row->vaddr;
            group->wide[PADDR][at] = row->paddr;
            group->wide[VALUE][at] = row->value;
            NARROW(group, SIZE)[at] = row->size;
            NARROW(group, ACCESS)[at] = row->access;
            NARROW(group, ACTOR)[at] = row->actor;
            NARROW(group, CPU)[at] = row->cpu;
        }
        if ((group->count = end) == BW_PAGE_ROWS) {
            end_page(group);
        }
    }
}

void bw_row_group_finish(BwRowGroup *group, GByteArray *out)
{
    BwChunkSizes sizes[COLUMNS];
    size_t sizes_at = out->len + sizeof(group->summary);

    if (group->count) {
        end_page(group);
    }
    g_byte_array_append(out, (uint8_t *)&group->summary, sizeof(group->summary));
    g_byte_array_set_size(out, sizes_at + sizeof(sizes));
    for (unsigned i = 0; i < COLUMNS; i++) {
        sizes[i] = bw_chunk_append_to(group->chunks[i], out);
    }
    memcpy(out->data + sizes_at, sizes, sizeof(sizes));
}
