#include "engine/qemu.h"

#include "engine/passes/cuts/cuts.h"
#include "engine/passes/sections.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/pages.h"
#include "engine/play/snapshots.h"
#include "engine/play/timed_events.h"

static void add_page(uint32_t page, const uint8_t *bytes, void *out)
{
    BwHash hash = bw_hash(bytes, BW_PAGE_SIZE);

    bw_add_section(out, &page, sizeof(page));
    bw_add_section(out, &hash, sizeof(hash));
    if (buffer_is_zero(bytes, BW_PAGE_SIZE)) {
        bw_add_section(out, NULL, 0);
    } else {
        bw_add_packed_section(out, bytes, BW_PAGE_SIZE);
    }
}

void bw_cut_checkpoint(GByteArray *out)
{
    BwSnapshot now = bw_snapshot_capture();
    BW_DEFER(bw_snapshot_clear, &now);
    GBytes *parts[] = {now.state.cpu, now.state.tlb, now.state.map};

    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        bw_add_packed_section(out, g_bytes_get_data(parts[i], NULL), g_bytes_get_size(parts[i]));
    }
    bw_overlay_visit(now.overlay, add_page, out);
}

void bw_cut_log(uint64_t start, uint64_t end, GByteArray *out)
{
    size_t count;
    const BwEvent *events = bw_timed_events(bw_checkpoint_before(start), &count);
    GByteArray *log = g_byte_array_new();
    BW_DEFER(g_byte_array_unref, log);
    BwEventCodec codec = {.time = start};
    uint64_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        if (events[i].time >= start && events[i].time < end) {
            bw_event_encode(&codec, &events[i], log);
            kept++;
        }
    }
    bw_add_section(out, &kept, sizeof(kept));
    bw_add_packed_section(out, log->data, log->len);
}
