#include "engine/qemu.h"

#include "hw/qdev-core.h"
#include "migration/blocker.h"
#include "qapi/qapi-events-qdev.h"
#include "qobject/qdict.h"

#include "engine/machine/vcpu.h"
#include "engine/record/devices/bus.h"
#include "engine/record/devices/monitor.h"
#include "engine/record/devices/monitor_hooks.h"

#define IS_RECORDED "the machine is being recorded"
#define GIVE_AT_START "its memory would not be recorded; give it on the command line"

static const struct {
    const char *driver, *property, *advice;
} unpluggable[] = {
    {"acpi-erst", "driver", "it would write the guest's memory unseen"},
    {"bochs-display", "driver", GIVE_AT_START},
    {"nvme", "pmrdev", "its persistent memory cannot be recorded; leave out pmrdev"},
    {"pc-dimm", "driver", GIVE_AT_START},
    {"secondary-vga", "driver", GIVE_AT_START},
};

bool bw_refuses_command(Error **errp)
{
    if (bw_active) {
        error_setg(errp, "this command cannot be used while " IS_RECORDED);
    }
    return bw_active;
}

static bool check_new_device(DeviceListener *listener G_GNUC_UNUSED, const QDict *settings,
                             bool from_json G_GNUC_UNUSED, Error **errp)
{
    const char *driver = qdict_get_try_str(settings, "driver");

    for (size_t i = 0; i < ARRAY_SIZE(unpluggable); i++) {
        if (!g_strcmp0(driver, unpluggable[i].driver) &&
            qdict_haskey(settings, unpluggable[i].property)) {
            error_setg(errp, "cannot add %s while " IS_RECORDED ": %s", driver,
                       unpluggable[i].advice);
        }
    }
    return false;
}

static void announce_removal(void *its_device)
{
    DeviceState *device = its_device;

    qapi_event_send_device_deleted(device->id, device->canonical_path);
}

/* QEMU announces a removal when it frees the device, and one with a recorded ROM is never freed. */
static void on_unrealize(DeviceListener *listener G_GNUC_UNUSED, DeviceState *device)
{
    if (bw_bus_keeps_memory_of(OBJECT(device))) {
        aio_bh_schedule_oneshot(qemu_get_aio_context(), announce_removal, device);
    }
}

void bw_monitor_start(void)
{
    static DeviceListener listener = {.hide_device = check_new_device, .unrealize = on_unrealize};
    static Error *no_snapshots;

    error_setg(&no_snapshots, IS_RECORDED);
    migrate_add_blocker(&no_snapshots, &error_fatal);
    device_listener_register(&listener);
}
