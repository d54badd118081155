#include "engine/qemu.h"

#include "engine/passes/screen/changes.h"
#include "engine/passes/screen/text_search.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"

/* A guest that has left the screen alone for so long is not in the middle of a line. */
#define SETTLING_STEPS 100000

static BwTextWatch *watch;
static uint64_t interval_end;

static void on_sighting(const BwSighting *sighting, void *out)
{
    if (sighting->time <= interval_end) {
        g_byte_array_append(out, (const uint8_t *)sighting, sizeof(*sighting));
    }
}

static void screen_changed(const BwScreenChange *change)
{
    bw_text_watch_note(watch, change);
}

static bool is_sure(void)
{
    return !bw_text_watch_is_unsure(watch);
}

void bw_search_screen(uint32_t interval, const uint8_t *text, size_t size, GByteArray *out)
{
    if (!bw_seek_if_screen_changes(interval)) {
        return;
    }
    interval_end = bw_checkpoint_time(interval + 1);
    watch = bw_text_watch_new(text, size, on_sighting, out);
    BW_DEFER(bw_text_watch_free, watch);

    bw_player_observe(&(BwObserver){.screen_changed = screen_changed}, interval_end);
    bw_player_observe(&(BwObserver){.screen_changed = screen_changed, .is_done = is_sure},
                      MIN(interval_end + SETTLING_STEPS, bw_checkpoint_time(bw_last_checkpoint())));
    bw_text_watch_settle(watch);
}
