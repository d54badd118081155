#include "engine/qemu.h"

#include "engine/format/limits.h"
#include "engine/format/packing.h"
#include "engine/machine/memory/usage.h"
#include "engine/machine/mmu/roots_seen.h"
#include "engine/passes/sections.h"
#include "engine/passes/timing/report.h"
#include "engine/passes/timing/waypoint_maker.h"
#include "engine/play/file/failure.h"

#define PUT(out, row) g_byte_array_append(out, (uint8_t *)&(row), sizeof(row))

static void put_root(gpointer key, gpointer value G_GNUC_UNUSED, gpointer out)
{
    const BwRootSeen *seen = key;
    BwRootRow row = {seen->root.table, seen->root.paging, seen->exit_page};

    PUT(out, row);
}

static void add_summary(const BwFindings *found, GByteArray *out)
{
    GBytes *summary = found->take_summary ? bw_summary_encode(found->take_summary()) : NULL;
    BW_DEFER(g_bytes_unref, summary);

    if (summary && g_bytes_get_size(summary) <= BW_LARGEST_SUMMARY) {
        bw_add_packed_section(out, g_bytes_get_data(summary, NULL), g_bytes_get_size(summary));
    } else {
        bw_add_section(out, NULL, 0);
    }
}

void bw_report_interval(const BwFindings *found, GByteArray *out)
{
    GByteArray *log = g_byte_array_new();
    BW_DEFER(g_byte_array_unref, log);
    GByteArray *console = g_byte_array_new();
    BW_DEFER(g_byte_array_unref, console);
    BwEventCodec codec = {.time = found->start};
    uint64_t patched = 0;

    for (size_t i = 0; i < found->event_count; i++) {
        const BwEvent *event = &found->events[i];

        bw_event_encode(&codec, event, log);
        bw_usage_note_event(event);
        patched += event->kind == BW_PATCH ? event->size : 0;
        if (event->kind == BW_CONSOLE) {
            PUT(console, ((BwConsoleRow){event->time - found->start, event->value}));
        }
    }
    PUT(out, ((BwTiming){
                 .steps = found->steps,
                 .events = found->event_count,
                 .patched = patched,
                 .diverged = !found->take_summary,
                 .console_rows = console->len / sizeof(BwConsoleRow),
                 .roots = g_hash_table_size(found->roots_seen),
                 .waypoints = bw_waypoints_made(),
             }));
    g_byte_array_append(out, console->data, console->len);
    g_hash_table_foreach(found->roots_seen, put_root, out);
    add_summary(found, out);
    bw_usage_stop();
    bw_add_packed_section(out, log->data, log->len);
    bw_waypoint_maker_report(out);
}
