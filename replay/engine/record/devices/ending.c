#include "engine/qemu.h"

#include "system/reset.h"
#include "system/runstate-action.h"

#include "engine/machine/vcpu.h"
#include "engine/record/devices/ending.h"
#include "engine/record/devices/ending_hooks.h"

static ShutdownCause cause;
static bool requested, in_triple_fault;

static void on_shutdown(Notifier *notifier G_GNUC_UNUSED, void *its_cause)
{
    cause = *(ShutdownCause *)its_cause;
}

static void on_reset(void *opaque G_GNUC_UNUSED)
{
    in_triple_fault = false;
}

void bw_ending_start(void)
{
    static Notifier notifier = {.notify = on_shutdown};

    qemu_register_shutdown_notifier(&notifier);
    qemu_register_reset(on_reset, NULL);
}

void bw_ending_request(void)
{
    shutdown_action = SHUTDOWN_ACTION_POWEROFF;
    if (!qemu_shutdown_requested_get()) {
        requested = true;
        qemu_system_shutdown_request(SHUTDOWN_CAUSE_HOST_QMP_QUIT);
    }
}

bool bw_on_watchdog_poweroff(void)
{
    if (bw_active) {
        shutdown_action = SHUTDOWN_ACTION_POWEROFF;
        qemu_system_shutdown_request(SHUTDOWN_CAUSE_GUEST_SHUTDOWN);
    }
    return bw_active;
}

void bw_ending_note_triple_fault(void)
{
    in_triple_fault = true;
}

const char *bw_ending_cause(void)
{
    switch (cause) {
    case SHUTDOWN_CAUSE_GUEST_SHUTDOWN:
        return "power-off";
    case SHUTDOWN_CAUSE_GUEST_RESET:
        return in_triple_fault ? "triple-fault" : "reboot";
    case SHUTDOWN_CAUSE_GUEST_PANIC:
        return "panic";
    case SHUTDOWN_CAUSE_HOST_SIGNAL:
        return "signal";
    default:
        return requested ? "requested" : "quit";
    }
}
