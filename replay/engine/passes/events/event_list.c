#include "engine/qemu.h"

#include "engine/passes/events/event_list.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"
#include "engine/play/timed_events.h"

typedef struct Delivered {
    BwEvent exception;
    /* How many of the log's events came before it. */
    size_t position;
} Delivered;

static GArray *delivered;

static void on_delivery(const BwEvent *exception)
{
    g_array_append_vals(delivered, (&(Delivered){*exception, bw_timed_position()}), 1);
}

static void put(const BwEvent *event, GByteArray *out)
{
    BwEventRow row = {event->time,  event->kind, event->rip, event->address,
                      event->value, event->size, event->cpu};

    g_byte_array_append(out, (uint8_t *)&row, sizeof(row));
}

/* The log has the whole chain of a step that ends in a triple fault. */
static bool is_logged(const Delivered *one, const BwEvent *log, size_t count)
{
    for (size_t i = one->position; i < count && log[i].time == one->exception.time; i++) {
        if (log[i].kind == BW_TRIPLE_FAULT) {
            return true;
        }
    }
    return false;
}

void bw_list_events(uint32_t interval, uint64_t kinds, uint64_t start, uint64_t end,
                    bool with_exceptions, GByteArray *out)
{
    uint64_t from = MAX(start, bw_checkpoint_time(interval));
    uint64_t to = MIN(end, bw_checkpoint_time(interval + 1));
    const BwEvent *log;
    size_t count, next = 0;

    delivered = g_array_set_size(delivered ?: g_array_new(false, false, sizeof(Delivered)), 0);
    if (with_exceptions && from < to) {
        bw_player_seek(from);
        bw_player_observe(&(BwObserver){.exception = on_delivery}, to);
    }
    log = bw_timed_events(interval, &count);
    for (size_t i = 0; i <= count; i++) {
        for (; next < delivered->len && g_array_index(delivered, Delivered, next).position <= i;
             next++) {
            const Delivered *one = &g_array_index(delivered, Delivered, next);

            if (!is_logged(one, log, count)) {
                put(&one->exception, out);
            }
        }
        if (i == count || log[i].time < start || log[i].time >= end) {
            continue;
        }
        if (kinds >> log[i].kind & 1) {
            put(&log[i], out);
        }
        /* A debug trap or a machine check that is a step of its own. */
        if (with_exceptions && log[i].kind == BW_TRAP) {
            put(&(BwEvent){.kind = BW_EXCEPTION,
                           .time = log[i].time,
                           .rip = log[i].rip,
                           .cpu = log[i].cpu,
                           .value = (uint8_t)log[i].value},
                out);
        }
    }
}
