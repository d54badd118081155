#include "engine/qemu.h"

#include "engine/machine/memory/ram.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/machine/vcpu.h"
#include "engine/process/watchdog.h"
#include "engine/record/devices/bus.h"
#include "engine/record/devices/hotplug.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/log.h"
#include "engine/record/file/writer.h"
#include "engine/record/hunt/hooks.h"
#include "engine/record/hunt/hunter.h"
#include "engine/record/hunt/probes.h"
#include "engine/record/hunt/rewind.h"
#include "engine/record/hunt/run.h"
#include "engine/record/hunt/sharing.h"
#include "engine/record/hunt/stalls.h"
#include "engine/record/hunt/steady.h"

static struct {
    const char *path;
    char **texts;
    unsigned text_count;
    int control_fd;
} settings;

static GBytes *cpu_model;
static bool has_machine;

/* The main loop runs no more, since it would reach the devices at moments of the host's choosing.
 */
static void hand_over_machine(void *opaque G_GNUC_UNUSED)
{
    static QemuCond never;

    cpu_model = bw_hotplug_start();
    WITH_RCU_READ_LOCK_GUARD () {
        bw_bus_start();
    }
    has_machine = true;
    qemu_cond_broadcast(bw_cpu->halt_cond);
    for (qemu_cond_init(&never);;) {
        qemu_cond_wait_bql(&never);
    }
}

static void on_started(void *opaque G_GNUC_UNUSED, bool running, RunState state G_GNUC_UNUSED)
{
    if (running) {
        aio_bh_schedule_oneshot(iohandler_get_aio_context(), hand_over_machine, NULL);
    }
}

int bw_hunter_prepare(char **arguments)
{
    char **next = arguments;

    settings.path = *next++;
    settings.control_fd = atoi(*next++);
    bw_steady.random = g_ascii_strtoull(*next++, NULL, 10);
    settings.text_count = atoi(*next++);
    settings.texts = g_memdup2(next, settings.text_count * sizeof(*next));
    next += settings.text_count;
    bw_watchdog_start(settings.control_fd, 0);
    bw_driver = &bw_bus_driver;
    bw_is_hunting = true;
    return next - arguments;
}

static void receive(void *buffer, size_t size)
{
    if (size &&
        RETRY_ON_EINTR(recv(settings.control_fd, buffer, size, MSG_WAITALL)) != (ssize_t)size) {
        _exit(EXIT_SUCCESS);
    }
}

static void answer(BwRunOutcome outcome)
{
    g_autoptr(GArray) chances = bw_sharing_chances();
    g_autoptr(GByteArray) message = g_byte_array_new();
    const GArray *stalls = bw_stalls_done();
    const GByteArray *console = bw_run_console();

    outcome.stall_count = stalls->len;
    outcome.chance_count = chances->len;
    outcome.console_size = console->len;
    g_byte_array_append(message, (const uint8_t *)&outcome, sizeof(outcome));
    g_byte_array_append(message, (const uint8_t *)stalls->data, stalls->len * sizeof(BwStalled));
    g_byte_array_append(message, (const uint8_t *)chances->data, chances->len * sizeof(BwChance));
    g_byte_array_append(message, console->data, console->len);
    if (qemu_write_full(settings.control_fd, message->data, message->len) != message->len) {
        _exit(EXIT_SUCCESS);
    }
}

static void check_rewinding(void)
{
    Error *error = NULL;

    BQL_LOCK_GUARD();
    if (!bw_rewind_is_possible(&error)) {
        error_report("the machine cannot be rewound: %s", error_get_pretty(error));
        _exit(EXIT_FAILURE);
    }
}

static void boot(void)
{
    BwRunOutcome outcome = {.end = BW_RUN_TEXT};
    BwOrder order;

    check_rewinding();
    bw_run_prepare();
    bw_stalls_arm(NULL, 0);
    receive(&order, sizeof(order));
    if (*settings.texts[0]) {
        outcome = bw_run_until(&order, settings.texts, 1);
    }
    bw_hunt_probes_end_boot();
    WITH_RCU_READ_LOCK_GUARD () {
        bw_rewind_set_start();
        outcome.digest = bw_rewind_digest();
    }
    answer(outcome);
}

static void begin_recording(void)
{
    BQL_LOCK_GUARD();
    bw_rewind_mark_all_pages();
    bw_writer_start(settings.path, bw_ram_size(), cpu_model);
    bw_log_begin();
}

static void end_recording(BwRunEnd end)
{
    if (end == BW_RUN_TEXT) {
        bw_run_on();
    }
    bw_log_checkpoint();
    bw_writer_finish();
    if (bw_writer_failure()) {
        error_report("%s", bw_writer_failure());
        _exit(EXIT_FAILURE);
    }
}

static BwRunOutcome make_run(const BwOrder *order, const BwStall *stalls)
{
    static uint64_t scramble;
    BwRunOutcome outcome;

    RCU_READ_LOCK_GUARD();
    bw_rewind();
    if (order->scramble != scramble) {
        bw_blocks_scramble(scramble = order->scramble);
    }
    bw_stalls_arm(stalls, order->stall_count);
    bw_sharing_begin();
    bw_hunt_probes_turn(order->purpose == BW_TO_LEARN);
    if (order->purpose == BW_TO_RECORD) {
        begin_recording();
    }
    outcome = bw_run_until(order, settings.texts + 1, settings.text_count - 1);
    outcome.digest = bw_rewind_digest();
    if (order->purpose == BW_TO_RECORD) {
        end_recording(outcome.end);
    }
    return outcome;
}

void bw_hunter_thread(void)
{
    BwOrder order;

    qemu_add_vm_change_state_handler(on_started, NULL);
    while (!has_machine) {
        bw_do_queued_work();
        if (!has_machine && !bw_has_queued_work()) {
            qemu_cond_wait_bql(bw_cpu->halt_cond);
        }
    }
    bql_unlock();
    boot();
    do {
        g_autofree BwStall *stalls = NULL;

        receive(&order, sizeof(order));
        stalls = g_new(BwStall, order.stall_count);
        receive(stalls, order.stall_count * sizeof(BwStall));
        answer(make_run(&order, stalls));
    } while (order.purpose != BW_TO_RECORD);
    _exit(EXIT_SUCCESS);
}
