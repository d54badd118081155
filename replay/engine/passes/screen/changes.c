#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/card.h"
#include "engine/machine/memory/map.h"
#include "engine/passes/screen/changes.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/file/stored_pages.h"
#include "engine/play/player.h"

static struct {
    uint64_t shortest_rest, longest_burst;
    GByteArray *out;
    /* The video memory that the soft TLB knows to be watched. */
    uint64_t memory, memory_size;
} bursts;

bool bw_seek_if_screen_changes(uint32_t interval)
{
    GArray *pages = g_array_new(false, false, sizeof(uint32_t));
    BW_DEFER(g_array_unref, pages);

    bw_player_seek(bw_checkpoint_time(interval));
    bw_read_stored_pages(interval + 1, pages);
    for (unsigned i = 0; bw_card_offset() && i < pages->len; i++) {
        uint64_t offset = g_array_index(pages, uint32_t, i) * BW_PAGE_SIZE;

        if (offset == bw_card_offset() || bw_card_holds(offset, BW_PAGE_SIZE)) {
            return true;
        }
    }
    return false;
}

static void note_step(uint64_t time)
{
    BwSpan *last = bursts.out->len ? (BwSpan *)(bursts.out->data + bursts.out->len) - 1 : NULL;

    if (last && (time < last->end || (time - last->end < bursts.shortest_rest &&
                                      time - last->start < bursts.longest_burst))) {
        last->end = MAX(last->end, time + 1);
    } else {
        g_byte_array_append(bursts.out, (uint8_t *)&(BwSpan){time + 1, time + 1}, sizeof(BwSpan));
    }
}

static bool is_memory_as_watched(void)
{
    return bw_card()->memory == bursts.memory && bw_card()->memory_size == bursts.memory_size;
}

static void screen_changed(const BwScreenChange *change)
{
    if (change->changed || !change->planes) {
        note_step(change->time);
    }
    if (!is_memory_as_watched()) {
        bw_request_attention();
    }
}

static void after_steps(uint64_t start G_GNUC_UNUSED)
{
    if (!is_memory_as_watched()) {
        bursts.memory = bw_card()->memory;
        bursts.memory_size = bw_card()->memory_size;
        bw_flush_soft_tlbs();
    }
}

static int watch_flags(uint64_t vaddr G_GNUC_UNUSED, uint64_t paddr)
{
    return bw_map_find(paddr) && bw_card_holds(BW_PAGE_OF(bw_map_offset(paddr)), BW_PAGE_SIZE)
               ? BP_MEM_WRITE
               : 0;
}

static void watched_access(uint64_t vaddr, uint64_t paddr, unsigned size G_GNUC_UNUSED, int flags,
                           uintptr_t ra)
{
    if (flags & watch_flags(vaddr, paddr)) {
        note_step(bw_position(ra).time);
    }
}

static void after_write(const BwEvent *event)
{
    if (event->kind == BW_DMA && bw_card_holds(event->address, event->size)) {
        note_step(event->time);
    }
}

void bw_list_screen_changes(uint32_t interval, uint64_t shortest_rest, uint64_t longest_burst,
                            GByteArray *out)
{
    static const BwObserver observer = {
        .after_steps = after_steps,
        .watch_flags = watch_flags,
        .watched_access = watched_access,
        .after_write = after_write,
        .screen_changed = screen_changed,
    };

    if (bw_seek_if_screen_changes(interval)) {
        bursts = (typeof(bursts)){shortest_rest, longest_burst, out, bw_card()->memory,
                                  bw_card()->memory_size};
        bw_flush_soft_tlbs();
        bw_player_observe(&observer, bw_checkpoint_time(interval + 1));
    }
}
