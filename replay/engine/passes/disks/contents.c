#include "engine/qemu.h"

#include "engine/format/disk.h"
#include "engine/machine/memory/ram.h"
#include "engine/passes/disks/contents.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/pages.h"
#include "engine/play/player.h"
#include "engine/play/timed_events.h"

#define LARGEST_REPLY (256 * MiB)

/* An event, by its index in the interval's log, and where its content goes in the reply. */
typedef struct Wanted {
    size_t index, place;
    uint64_t time;
} Wanted;

static GByteArray *content, *reply;
/* Those that need RAM, and how many of them have been found. */
static GArray *wanted;
static unsigned found;

static bool read_ram(uint64_t offset, size_t size, uint8_t *out)
{
    if (offset > bw_ram_size() || size > bw_ram_size() - offset) {
        return false;
    }
    for (uint64_t at = offset, end = offset + size, piece; at < end; at += piece) {
        const uint8_t *page = bw_pages_peek(BW_PAGE_OF(at));

        piece = MIN(end - at, BW_PAGE_SIZE - BW_IN_PAGE(at));
        if (page) {
            memcpy(out + (at - offset), page + BW_IN_PAGE(at), piece);
        } else {
            memset(out + (at - offset), 0, piece);
        }
    }
    return true;
}

static G_NORETURN void fail_as_malformed(const BwEvent *event)
{
    bw_fail(BW_DAMAGED, event->time, "%s is malformed", bw_event_describe(event).text);
}

static void load_content(const BwEvent *event)
{
    BwContentStatus status;

    content = content ?: g_byte_array_new();
    status = event->size ? bw_transfer_content(event, read_ram, content) : BW_CONTENT_SOUND;
    if (status == BW_CONTENT_MALFORMED) {
        fail_as_malformed(event);
    }
    if (status == BW_CONTENT_DIFFERS) {
        bw_fail(BW_DIVERGED, event->time, "%s has other bytes than were recorded",
                bw_event_describe(event).text);
    }
}

static void on_transfer(const BwEvent *event)
{
    size_t count;
    const BwEvent *log = bw_timed_events(bw_checkpoint_before(event->time), &count);
    const Wanted *next = &g_array_index(wanted, Wanted, found);

    if (found < wanted->len && event == &log[next->index]) {
        load_content(event);
        memcpy(reply->data + next->place, content->data, content->len);
        found++;
    }
}

/* Makes room for its content, which needs no replay if the event holds all of it. */
static void want(const BwEvent *event, size_t index)
{
    uint64_t length = BW_TRANSFER_LENGTH(event->value);

    if (!event->size || !length || length > BW_DISK_CHUNK || reply->len > LARGEST_REPLY) {
        fail_as_malformed(event);
    }
    if (bw_transfer_content(event, NULL, content) == BW_CONTENT_SOUND) {
        g_byte_array_append(reply, content->data, content->len);
    } else {
        g_array_append_vals(wanted, (&(Wanted){index, reply->len, event->time}), 1);
        g_byte_array_set_size(reply, reply->len + length);
    }
}

void bw_disk_contents(uint32_t interval, const uint64_t *numbers, size_t count, GByteArray *out)
{
    size_t logged;
    const BwEvent *log = bw_timed_events(interval, &logged);

    content = content ?: g_byte_array_new();
    wanted = g_array_set_size(wanted ?: g_array_new(false, false, sizeof(Wanted)), 0);
    reply = out;
    found = 0;
    for (size_t i = 0, number = 0; i < logged && count; i++) {
        if ((log[i].kind == BW_DISK_READ || log[i].kind == BW_DISK_WRITE) && number++ == *numbers) {
            want(&log[i], i);
            numbers++;
            count--;
        }
    }
    if (count) {
        bw_fail(BW_REFUSED, 0, "the interval has no such read or write");
    }
    if (wanted->len) {
        bw_player_seek(g_array_index(wanted, Wanted, 0).time);
        bw_player_observe(&(BwObserver){.disk = on_transfer},
                          g_array_index(wanted, Wanted, wanted->len - 1).time + 1);
    }
    if (found < wanted->len) {
        bw_fail(BW_DIVERGED, g_array_index(wanted, Wanted, found).time,
                "the replay does not make the drive's request");
    }
}

static void stop_observing(void *opaque G_GNUC_UNUSED)
{
    bw_observe(NULL);
}

void bw_verify_with_disks(uint32_t interval)
{
    BW_DEFER(stop_observing, NULL);

    bw_observe(&(BwObserver){.disk = load_content});
    bw_player_verify(interval);
}
