#include "engine/qemu.h"

#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/server/arguments.h"

uint64_t bw_checked_up_to(uint64_t number, int64_t most)
{
    if (most < 0 || number > (uint64_t)most) {
        bw_fail(BW_REFUSED, 0, "%" PRIu64 " is past the end", number);
    }
    return number;
}

uint64_t bw_checked_time(uint64_t time)
{
    if (time < bw_checkpoint_time(bw_first_checkpoint())) {
        bw_reader_fail_dropped(time);
    }
    return bw_checked_up_to(time, bw_checkpoint_time(bw_last_checkpoint()));
}

uint64_t bw_checked_limit(uint64_t time)
{
    return bw_checked_time(MAX(time, bw_checkpoint_time(bw_first_checkpoint())));
}

uint32_t bw_checked_checkpoint(uint64_t checkpoint)
{
    if (checkpoint < bw_first_checkpoint()) {
        bw_reader_fail_dropped(bw_checkpoint_time(bw_first_checkpoint()) - 1);
    }
    return bw_checked_up_to(checkpoint, bw_last_checkpoint());
}

uint32_t bw_checked_interval(uint64_t interval)
{
    return bw_checked_up_to(bw_checked_checkpoint(interval), (int64_t)bw_last_checkpoint() - 1);
}
