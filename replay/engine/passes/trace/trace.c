#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/passes/trace/accesses.h"
#include "engine/passes/trace/probes.h"
#include "engine/passes/trace/trace.h"
#include "engine/play/file/waypoints.h"
#include "engine/play/player.h"

#define WIDE_COLUMNS 6
#define NARROW_COLUMNS 4
/* So many rows stay in the first-level cache while each column takes its part. */
#define ROWS_AT_ONCE 256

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

void bw_trace(uint64_t until, size_t enough, bool with_columns, GByteArray *out)
{
    const BwTraceRow *rows;
    size_t count;

    bw_probes_choose(bw_filter.actors >> BW_ACTOR_CPU & 1 ? bw_filter.accesses : 0,
                     bw_filter_hull());
    rows = bw_gather_accesses(&bw_access_probes, until, enough, &count);
    g_byte_array_append(out, (uint8_t *)&(BwTraceProgress){bw_now(), count},
                        sizeof(BwTraceProgress));
    if (with_columns) {
        append_columns(rows, count, out);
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
