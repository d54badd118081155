/* Wakes the main loop when a timer that the guest has set is due, and not when it is set. */
#include "engine/qemu.h"

#include <sys/timerfd.h>

#include "engine/machine/vcpu.h"
#include "engine/record/devices/hooks.h"

static int alarm_fd = -1;

static void on_alarm(void *opaque G_GNUC_UNUSED)
{
    /* The main loop runs the timers next. This only makes the descriptor quiet again. */
    timerfd_settime(alarm_fd, 0, &(struct itimerspec){0}, NULL);
}

bool bw_on_new_deadline(void)
{
    struct itimerspec due = {0};
    int64_t ns;

    if (!bw_active || !qemu_in_vcpu_thread()) {
        return false;
    }
    if (alarm_fd < 0) {
        alarm_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
        g_assert(alarm_fd >= 0);
        qemu_set_fd_handler(alarm_fd, on_alarm, NULL, NULL);
    }
    ns = timerlistgroup_deadline_ns(&main_loop_tlg);
    due.it_value = (struct timespec){ns / NANOSECONDS_PER_SECOND, ns % NANOSECONDS_PER_SECOND};
    return ns > 0 && !timerfd_settime(alarm_fd, 0, &due, NULL);
}
