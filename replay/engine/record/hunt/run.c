#include "engine/qemu.h"

#include "block/aio.h"

#include "engine/machine/clock.h"
#include "engine/machine/tcg/steps.h"
#include "engine/record/devices/bus.h"
#include "engine/record/devices/console.h"
#include "engine/record/devices/interrupts.h"
#include "engine/record/devices/schedule.h"
#include "engine/record/devices/terminal.h"
#include "engine/record/file/log.h"
#include "engine/record/hunt/hooks.h"
#include "engine/record/hunt/probes.h"
#include "engine/record/hunt/run.h"
#include "engine/record/hunt/sharing.h"
#include "engine/record/hunt/stalls.h"
#include "engine/record/hunt/steady.h"

/* PAUSE takes far longer than on a real CPU, and in a stall ever longer, so that spins are cheap.
 */
#define PAUSE_NS 500
#define PAUSES_TO_DOUBLE_A_WAIT 512
/* What the guest gets to finish its report. */
#define REPORT_NS NANOSECONDS_PER_SECOND
#define REPORT_STEPS 50000000
#define KEPT_CONSOLE_BYTES 2048

static BwDriver driver;
static BwTerminal *terminal;
static GByteArray *console;
static BwRunOutcome outcome;
static bool is_decided, awaits_text, had_triple_fault;

static void decide(BwRunEnd end)
{
    if (!is_decided) {
        is_decided = true;
        outcome.end = end;
    }
    bw_request_attention();
}

static void on_shown(unsigned text)
{
    /* Of the texts that one byte completes, the first counts. */
    if (awaits_text && !is_decided) {
        outcome.text = text;
        decide(BW_RUN_TEXT);
    }
}

static void on_console(uint8_t byte)
{
    if (console->len == 2 * KEPT_CONSOLE_BYTES) {
        g_byte_array_remove_range(console, 0, KEPT_CONSOLE_BYTES);
    }
    g_byte_array_append(console, &byte, 1);
    bw_terminal_feed(terminal, byte, on_shown);
}

void bw_on_guest_end(int cause, int exit_code)
{
    if (cause == SHUTDOWN_CAUSE_GUEST_SHUTDOWN) {
        decide(exit_code ? BW_RUN_DEBUG_EXIT : BW_RUN_POWER_OFF);
    } else if (cause == SHUTDOWN_CAUSE_GUEST_RESET) {
        decide(had_triple_fault ? BW_RUN_TRIPLE_FAULT : BW_RUN_REBOOT);
    } else {
        decide(cause == SHUTDOWN_CAUSE_GUEST_PANIC ? BW_RUN_PANIC : BW_RUN_STOPPED);
    }
}

static void input(BwEvent *event)
{
    bw_steady_reach(event->time);
    bw_bus_driver.input(event);
    if (event->kind == BW_MSR_WRITE) {
        bw_sharing_note_device();
    }
}

static void output(const BwEvent *event)
{
    bw_steady_reach(event->time);
    bw_bus_driver.output(event);
    bw_sharing_note_device();
}

static void note(const BwEvent *event)
{
    had_triple_fault |= event->kind == BW_TRIPLE_FAULT;
    bw_bus_driver.note(event);
}

void bw_run_prepare(void)
{
    driver = bw_bus_driver;
    driver.input = input;
    driver.output = output;
    driver.note = note;
    /* Whatever the device then does is noticed right after this step. */
    driver.before_device = bw_stop_after_step;
    bw_driver = &driver;
    console = g_byte_array_new();
    bw_console_divert(on_console);
    bw_observe(&(BwObserver){.breaks_at = bw_stalls_break_at, .probes = &bw_hunt_probes});
}

/* On the clock, or all ones. */
static uint64_t next_timer_ns(void)
{
    int64_t wait = qemu_clock_deadline_ns_all(QEMU_CLOCK_VIRTUAL, QEMU_TIMER_ATTR_ALL);

    return wait < 0 ? UINT64_MAX : (uint64_t)bw_steady.ns + wait;
}

/* Files are read and written at once, so a request to a disk is complete when this returns. */
static void serve_devices(void)
{
    AioContext *context = qemu_get_aio_context();

    BQL_LOCK_GUARD();
    bw_bus_begin_outside();
    do {
        qemu_clock_run_timers(QEMU_CLOCK_VIRTUAL);
        timerlist_run_timers(context->tlg.tl[QEMU_CLOCK_VIRTUAL]);
    } while (aio_bh_poll(context));
    bw_bus_end_outside();
    bw_steady_reach(bw_now());
}

static void do_what_qemu_asks(void)
{
    CPUState *cpu;
    RunState state;

    BQL_LOCK_GUARD();
    CPU_FOREACH (cpu) {
        cpu->exit_request = cpu->stop = false;
    }
    bw_do_queued_work();
    if (qemu_vmstop_requested(&state)) {
        decide(BW_RUN_STOPPED);
    }
}

static void run_cpu(uint64_t limit)
{
    uint64_t pauses = bw_vcpu->pauses;
    BwEvent interrupt;

    if (bw_cpu->interrupt_request && bw_accept_interrupt(&interrupt, 0)) {
        bw_log_add(&interrupt);
        bw_sharing_note_interrupt();
        bw_deliver(&interrupt);
    } else if (!bw_cpu->halted && bw_now() < limit) {
        bw_schedule_run(limit);
        bw_steady.ns += (bw_vcpu->pauses - pauses) *
                        (PAUSE_NS + bw_stalls_waited_ns() / PAUSES_TO_DOUBLE_A_WAIT);
    }
}

/* Does the next thing that is due, and goes past neither limit. */
static void advance(uint64_t last_time, uint64_t last_ns)
{
    uint64_t now_ns = bw_steady.ns, due_ns = next_timer_ns();
    const BwVcpu *before = bw_vcpu;

    if (due_ns <= now_ns || !QSLIST_EMPTY(&qemu_get_aio_context()->bh_list)) {
        return serve_devices();
    }
    due_ns = MIN(MIN(due_ns, bw_stalls_next_ns()), last_ns);
    if (!bw_schedule_choose()) {
        bw_steady.ns = due_ns;
    } else if (bw_vcpu == before) {
        run_cpu(MIN(bw_now() + DIV_ROUND_UP(due_ns - now_ns, BW_NS_PER_STEP),
                    MIN(last_time, bw_stalls_next_time())));
    }
}

static void run_for(uint64_t steps, uint64_t ns)
{
    uint64_t last_time = bw_now() + steps, last_ns = bw_steady.ns + ns;
    int64_t host_ns = get_clock();

    RCU_READ_LOCK_GUARD();
    for (;;) {
        bw_clear_attention();
        if (qatomic_read(&bw_cpu->exit_request)) {
            do_what_qemu_asks();
        }
        bw_steady_reach(bw_now());
        bw_stalls_update();
        if (is_decided || bw_now() >= last_time || (uint64_t)bw_steady.ns >= last_ns) {
            break;
        }
        advance(last_time, last_ns);
        if (bw_log_has_begun()) {
            int64_t before_ns = host_ns;

            host_ns = get_clock();
            bw_log_tick(host_ns - before_ns);
        }
    }
    do_what_qemu_asks();
}

BwRunOutcome bw_run_until(const BwOrder *order, char **texts, unsigned text_count)
{
    int64_t start_ns = bw_steady.ns;

    g_clear_pointer(&terminal, bw_terminal_free);
    terminal = bw_terminal_new();
    for (unsigned i = 0; i < text_count; i++) {
        bw_terminal_watch(terminal, texts[i]);
    }
    g_byte_array_set_size(console, 0);
    outcome = (BwRunOutcome){.end = BW_RUN_HANG};
    is_decided = had_triple_fault = false;
    awaits_text = true;
    bw_schedule_restart(order->turn_seed, order->turn);
    run_for(order->most_steps, order->most_ns);
    outcome.steps = bw_now();
    outcome.ns = bw_steady.ns - start_ns;
    return outcome;
}

void bw_run_on(void)
{
    is_decided = awaits_text = false;
    run_for(REPORT_STEPS, REPORT_NS);
}

const GByteArray *bw_run_console(void)
{
    return console;
}
