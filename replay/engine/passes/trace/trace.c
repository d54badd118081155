#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/passes/trace/accesses.h"
#include "engine/passes/trace/probes.h"
#include "engine/passes/trace/row_group.h"
#include "engine/passes/trace/trace.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/waypoints.h"
#include "engine/play/player.h"

#define WIDE_COLUMNS 6
#define NARROW_COLUMNS 4
/* So many rows stay in the first-level cache while each column takes its part. */
#define ROWS_AT_ONCE 256
/* And so many stay in the second-level cache until a row group has taken them. */
#define GATHERED_ROWS 2048

static void append_columns(const BwTraceRow *rows, size_t count, GByteArray *out)
{
    size_t start = out->len;
    uint64_t *wide;
    uint8_t *narrow;

    g_byte_array_set_size(out, start + count * (WIDE_COLUMNS * 8 + NARROW_COLUMNS));
    wide = (uint64_t *)(out->data + start);
    narrow = (uint8_t *)(wide + WIDE_COLUMNS * count);
    for (size_t first = 0; first < count; first += ROWS_AT_ONCE) {
        size_t end = MIN(count, first + ROWS_AT_ONCE);

        for (size_t column = 0; column < WIDE_COLUMNS; column++) {
            for (size_t i = first; i < end; i++) {
                wide[column * count + i] = ldq_he_p((const uint8_t *)&rows[i] + 8 * column);
            }
        }
        for (size_t i = first; i < end; i++) {
            narrow[i] = rows[i].size;
            narrow[count + i] = rows[i].access;
            narrow[2 * count + i] = rows[i].actor;
            narrow[3 * count + i] = rows[i].cpu;
        }
    }
}

/*
 * Without a group, it only counts. Where a run pauses depends on its blocks, and the file must not.
 * So the group ends a block's length after the step that fills it.
 */
static size_t fill_group(BwRowGroup *group, uint64_t until, size_t enough)
{
    size_t total = 0, count;

    while (bw_now() < until) {
        size_t wanted = total < enough ? MIN(enough - total, GATHERED_ROWS) : GATHERED_ROWS;
        const BwTraceRow *rows = bw_gather_accesses(&bw_access_probes, until, wanted, &count);

        if (total < enough && total + count >= enough) {
            until = MIN(until, rows[enough - total - 1].time + 1 + TCG_MAX_INSNS);
        }
        if (group) {
            bw_row_group_add(group, rows, count);
        }
        total += count;
    }
    return total;
}

static void append_progress(size_t rows, GByteArray *out)
{
    g_byte_array_append(out, (uint8_t *)&(BwTraceProgress){bw_now(), rows},
                        sizeof(BwTraceProgress));
}

void bw_trace(uint64_t until, size_t enough, BwTraceForm form, GByteArray *out)
{
    bw_probes_choose(bw_filter.actors >> BW_ACTOR_CPU & 1 ? bw_filter.accesses : 0,
                     bw_filter_hull());
    if (form == BW_TRACE_ROW_GROUP) {
        BwRowGroup *group = bw_row_group_new();
        BW_DEFER(bw_row_group_free, group);

        append_progress(fill_group(group, until, enough), out);
        bw_row_group_finish(group, out);
    } else if (form == BW_TRACE_COLUMNS) {
        size_t count;
        const BwTraceRow *rows = bw_gather_accesses(&bw_access_probes, until, enough, &count);

        append_progress(count, out);
        append_columns(rows, count, out);
    } else {
        append_progress(fill_group(NULL, until, enough), out);
    }
}

void bw_trace_list_candidates(uint64_t from, uint64_t until, GByteArray *out)
{
    bw_player_seek(bw_checkpoint_time(bw_checkpoint_before(from)));
    while (from < until) {
        BwSpan part = {from, MIN(until, bw_leg_at(from).end)};

        if (bw_filter_may_pass_in_leg(from)) {
            g_byte_array_append(out, (uint8_t *)&part, sizeof(part));
        }
        from = part.end;
    }
}
