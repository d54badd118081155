#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/machine/tcg/cpus.h"
#include "engine/passes/cuts/cuts.h"
#include "engine/passes/sections.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/pages.h"
#include "engine/play/timed_events.h"

static void add_packed(GByteArray *out, GBytes *bytes)
{
    bw_add_packed_section(out, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    g_bytes_unref(bytes);
}

void bw_cut_checkpoint(GByteArray *out)
{
    const GArray *pages = bw_pages_changed();

    add_packed(out, bw_cpus_save_states());
    add_packed(out, bw_cpus_save_tlbs());
    add_packed(out, g_bytes_ref(bw_map_latest()));
    bw_add_section(out, pages->data, pages->len * sizeof(uint32_t));
}

void bw_cut_page(uint32_t page, GByteArray *out)
{
    const uint8_t *bytes = bw_pages_peek((uint64_t)page * BW_PAGE_SIZE);
    BwHash hash;

    if (!bytes || buffer_is_zero(bytes, BW_PAGE_SIZE)) {
        bw_add_section(out, NULL, 0);
        bw_add_section(out, NULL, 0);
    } else {
        hash = bw_hash(bytes, BW_PAGE_SIZE);
        bw_add_section(out, &hash, sizeof(hash));
        bw_add_packed_section(out, bytes, BW_PAGE_SIZE);
    }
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
