#include "engine/qemu.h"

#include "engine/machine/driver.h"
#include "engine/machine/hardware/helpers.h"
#include "engine/machine/hardware/host_cpu.h"
#include "engine/machine/hardware/results.h"
#include "engine/machine/landmark.h"

static const BwEvent *logged;
static struct {
    size_t start, size;
    uint8_t bytes[BW_LARGEST_OUTCOME];
} correction;

BwResultSource bw_result_source(bool varies, uintptr_t ra)
{
    correction.size = 0;
    if (bw_driver->logged_result) {
        logged = bw_driver->logged_result(ra);
        return logged ? BW_FROM_LOG : BW_FROM_ENGINE;
    }
    return bw_host_can_be_asked(varies) ? BW_FROM_HOST : BW_FROM_ENGINE;
}

void bw_result_correct(void *outcome, const void *hosts, size_t size)
{
    const uint8_t *right = hosts;
    uint8_t *ours = outcome;
    size_t start = 0;

    if (hosts) {
        if (!memcmp(ours, right, size)) {
            return;
        }
        while (ours[start] == right[start]) {
            start++;
        }
        while (ours[size - 1] == right[size - 1]) {
            size--;
        }
        right += start;
        size -= start;
    } else if (logged->address < size && logged->size <= size - logged->address) {
        start = logged->address;
        right = logged->data;
        size = logged->size;
    } else {
        /* The event is not taken, so the replay stops at it. */
        return;
    }
    correction.start = start;
    correction.size = size;
    memcpy(correction.bytes, right, size);
    memcpy(ours + start, right, size);
}

void bw_result_commit(uintptr_t ra)
{
    if (correction.size) {
        BwEvent event = bw_event_here(BW_RESULT, ra);

        event.address = correction.start;
        event.size = correction.size;
        event.data = correction.bytes;
        correction.size = 0;
        bw_driver->note(&event);
    }
}

void helper_bw_commit_result(void)
{
    bw_result_commit(GETPC());
}
