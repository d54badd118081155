#include "engine/qemu.h"

#include "engine/play/file/reader.h"
#include "engine/play/timed_events.h"
#include "engine/play/turns.h"
#include "engine/process/watchdog.h"

uint64_t bw_next_turn(unsigned cpu, uint64_t time)
{
    for (uint32_t at = bw_checkpoint_before(time); at < bw_last_checkpoint(); at++) {
        size_t count;

        for (const BwEvent *event = bw_timed_events(at, &count); count--; event++) {
            if (event->kind == BW_SWITCH && event->value == cpu && event->time >= time) {
                return event->time + 1;
            }
        }
        bw_watchdog_begin_work();
    }
    return UINT64_MAX;
}

uint64_t bw_last_turn(unsigned cpu, uint64_t time)
{
    uint32_t after = MIN(bw_checkpoint_before(time) + 1, bw_last_checkpoint());

    for (; after > bw_first_checkpoint(); after--) {
        size_t count;
        const BwEvent *log = bw_timed_events(after - 1, &count);

        while (count--) {
            if (log[count].kind == BW_SWITCH && log[count].cpu == cpu && log[count].time < time) {
                return log[count].time;
            }
        }
        bw_watchdog_begin_work();
    }
    return UINT64_MAX;
}
