#include "engine/qemu.h"

#include "engine/machine/memory/ram.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/tcg/steps.h"
#include "engine/process/key.h"
#include "engine/process/watchdog.h"
#include "engine/record/devices/bus.h"
#include "engine/record/devices/console.h"
#include "engine/record/devices/ending.h"
#include "engine/record/devices/hotplug.h"
#include "engine/record/devices/interrupts.h"
#include "engine/record/devices/monitor.h"
#include "engine/record/devices/run_control.h"
#include "engine/record/devices/schedule.h"
#include "engine/record/disks/images.h"
#include "engine/record/disks/transfers.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/log.h"
#include "engine/record/file/page_copies.h"
#include "engine/record/file/writer.h"
#include "engine/record/handover.h"
#include "engine/record/hooks.h"
#include "engine/record/kvm/grace.h"
#include "engine/record/kvm/run.h"
#include "engine/record/kvm/slots.h"
#include "engine/record/recorder.h"

/* The user may have to wait for seconds, and so is told why. */
#define SLOW_LAST_CHECKPOINT (192 * MiB)
/* Wakes the main loop, so that a guest that sleeps for good still gets its checkpoint. */
#define HEARTBEAT_MS 250
/* A signal is lost if it comes between two calls of KVM_RUN. */
#define KICK_AGAIN_MS 1
#define LONGEST_TURN_NS (50 * SCALE_MS)
/* In a storm of interrupts, a run takes little longer than a look at the clock does. */
#define MOST_UNTIMED_RUNS 16
#define MOST_UNTIMED_STEPS 1000
/* What an orphan has to commit its last interval. */
#define ORPHAN_SECONDS 3

static struct {
    const char *path;
    char **texts;
    unsigned text_count;
    int control_fd;
    uint64_t checkpoint_steps;
} settings;

static QEMUTimer *heartbeat;

/* All under the BQL. */
static bool started, parked = true, running;
static QemuCond stopped_running;
static int64_t unparked_ns;

int bw_recorder_prepare(char **arguments)
{
    char **next = arguments;

    settings.path = *next++;
    settings.control_fd = atoi(*next++);
    settings.checkpoint_steps = g_ascii_strtoull(*next++, NULL, 10);
    settings.text_count = atoi(*next++);
    settings.texts = g_memdup2(next, settings.text_count * sizeof(*next));
    next += settings.text_count;
    bw_watchdog_start(settings.control_fd, ORPHAN_SECONDS);
    qemu_cond_init(&stopped_running);
    bw_handover_init();
    bw_driver = &bw_bus_driver;
    return next - arguments;
}

static void unplug(BwVcpu *vcpu)
{
    if (vcpu == bw_vcpu) {
        return bw_schedule_switch(bw_vcpus);
    }
    BQL_LOCK_GUARD();
    bw_bus_begin_outside();
    BW_WITH_CPU (vcpu) {
        bw_tlb_reset();
        if (bw_on_hardware) {
            bw_kvm_before_unplug();
        }
    }
    bw_hotplug_remove(vcpu->number);
    bw_bus_end_outside();
}

static bool take_interrupt(int held_back)
{
    int requests = qatomic_read(&bw_cpu->interrupt_request);
    BwEvent interrupt;

    /* A guest that polls with interrupts off comes here after each access. */
    if (requests == CPU_INTERRUPT_HARD && !x86_cpu_pending_interrupt(bw_cpu, requests)) {
        return false;
    }
    if (!requests || !bw_accept_interrupt(&interrupt, held_back)) {
        return false;
    }
    bw_log_add(&interrupt);
    bw_deliver(&interrupt);
    return true;
}

/* As in QEMU, devices' interrupts wait, unless the CPU has nothing else to do. */
static void step_for_debugger(void)
{
    uint64_t start = bw_now();

    if (!take_interrupt(bw_cpu->halted ? 0 : CPU_INTERRUPT_HARD) && !bw_cpu->halted) {
        bw_run_one();
    }
    if (bw_now() > start) {
        bw_run_control_pause();
    }
}

/* Makes some steps on one CPU, or a switch. False if no CPU has anything to do. */
static bool make_steps(void)
{
    BwVcpu *before = bw_vcpu;

    if (bw_hotplug_ejected() >= 0) {
        unplug(&bw_vcpus[bw_hotplug_ejected()]);
        return true;
    }
    if (!bw_schedule_choose()) {
        return false;
    }
    if (bw_vcpu != before) {
        return true;
    }
    if (bw_on_hardware) {
        bw_kvm_run();
    } else if (bw_run_control_is_stepping()) {
        step_for_debugger();
    } else if (!take_interrupt(0) && !bw_cpu->halted && bw_now() < bw_log_limit()) {
        bw_schedule_run(bw_log_limit());
    }
    return true;
}

static void run_guest(void)
{
    int64_t last_ns = get_clock(), now_ns;
    uint64_t next_look = 0;
    unsigned runs = 0;

    RCU_READ_LOCK_GUARD();
    bw_run_control_arm();
    for (;;) {
        bw_clear_attention();
        if (qatomic_read(&bw_cpu->exit_request) || qemu_shutdown_requested_get() ||
            bw_run_control_is_pausing() || !make_steps()) {
            return;
        }
        /* Under KVM, only the time in the guest counts, which bw_kvm_run knows. */
        if (!bw_on_hardware &&
            (++runs == MOST_UNTIMED_RUNS || bw_now() >= next_look || !bw_log_has_begun())) {
            runs = 0;
            now_ns = get_clock();
            bw_log_tick(now_ns - last_ns);
            last_ns = now_ns;
            next_look = MIN(bw_now() + MOST_UNTIMED_STEPS, bw_log_limit());
        }
    }
}

static bool may_run(void)
{
    CPUState *cpu;

    CPU_FOREACH (cpu) {
        if (!cpu_can_run(cpu)) {
            return false;
        }
    }
    return !parked && !qemu_shutdown_requested_get() && !bw_run_control_is_pausing() &&
           bw_schedule_any_can_run();
}

void bw_recorder_thread(void)
{
    CPUState *cpu;

    for (;;) {
        CPU_FOREACH (cpu) {
            qatomic_set_mb(&cpu->exit_request, 0);
        }
        bw_do_queued_work();
        if (may_run()) {
            running = true;
            bw_handover_enter_guest();
            bql_unlock();
            run_guest();
            if (!bw_on_hardware) {
                bw_handover_leave_guest(&parked);
            }
            bql_lock();
            running = false;
            qemu_cond_signal(&stopped_running);
        } else if (!bw_has_queued_work()) {
            qemu_cond_wait_bql(bw_cpu->halt_cond);
        }
    }
}

static void tell_parent(const char *message)
{
    /* The parent may be gone, and then there is nobody to tell. */
    send(settings.control_fd, message, strlen(message), MSG_NOSIGNAL);
}

static void on_control_closed(void *opaque G_GNUC_UNUSED)
{
    qemu_set_fd_handler(settings.control_fd, NULL, NULL, NULL);
    bw_ending_request();
}

static void on_heartbeat(void *opaque G_GNUC_UNUSED)
{
    timer_mod(heartbeat, qemu_clock_get_ms(QEMU_CLOCK_REALTIME) + HEARTBEAT_MS);
}

static void adopt_cpus_for_kvm(void)
{
    if (bw_on_hardware) {
        bw_kvm_adopt_new_cpus();
    }
}

static void start(void)
{
    static const BwCheckpointHooks kvm_hooks = {bw_slots_scan_ahead, bw_kvm_before_checkpoint};
    GBytes *model;
    char answer;

    if (bw_on_hardware) {
        bw_kvm_open();
    }
    model = bw_hotplug_start();
    adopt_cpus_for_kvm();
    tell_parent("R");
    if (RETRY_ON_EINTR(read(settings.control_fd, &answer, 1)) != 1) {
        exit(EXIT_FAILURE);
    }
    bw_key_receive();
    bw_monitor_start();
    qemu_set_fd_handler(settings.control_fd, on_control_closed, NULL, NULL);
    heartbeat = timer_new_ms(QEMU_CLOCK_REALTIME, on_heartbeat, NULL);
    on_heartbeat(NULL);
    bw_images_start();
    bw_bus_start();
    bw_transfers_start();
    bw_writer_start(settings.path, bw_ram_size(), model);
    if (bw_on_hardware && !bw_slots_can_save_pages()) {
        bw_page_copies_forgo_waiting();
    }
    bw_log_prepare(settings.checkpoint_steps, bw_on_hardware ? &kvm_hooks : NULL);
    bw_ending_start();
    bw_console_watch(settings.texts, settings.text_count);
    bw_run_control_start();
    started = true;
}

static void end_parking(void)
{
    RCU_READ_LOCK_GUARD();
    if (!started) {
        start();
    } else {
        bw_bus_end_outside();
        adopt_cpus_for_kvm();
        bw_log_tick(0);
    }
}

void bw_before_poll(void)
{
    if (settings.path) {
        end_parking();
        bw_run_control_answer();
        qatomic_set(&parked, false);
        unparked_ns = get_clock();
        if (may_run()) {
            qemu_cond_broadcast(bw_cpu->halt_cond);
        }
    }
}

static bool any_is_awake(void)
{
    CPUState *cpu;

    CPU_FOREACH (cpu) {
        if (!cpu->halted) {
            return true;
        }
    }
    return false;
}

/* An exit from KVM is dear, so the guest runs for at least as long as the last one took. */
static void let_guest_run_a_while(void)
{
    int64_t owed_ns = MIN(unparked_ns - bw_kvm_left_guest_ns(), LONGEST_TURN_NS);

    owed_ns -= get_clock() - unparked_ns;
    if (owed_ns > 0 && may_run() && any_is_awake()) {
        bql_unlock();
        g_usleep(owed_ns / SCALE_US);
        bql_lock();
    }
}

static void wait_for_vcpu(void)
{
    unsigned grace_ms = bw_on_hardware ? bw_grace_ms() : 0;
    CPUState *cpu;

    /* Any of them may be the next to run. */
    CPU_FOREACH (cpu) {
        cpu_exit(cpu);
    }
    if (!bw_on_hardware) {
        bql_unlock();
        bw_handover_wait();
        bql_lock();
        return;
    }
    bw_kvm_ask_to_leave();
    if (grace_ms) {
        qemu_cond_timedwait_bql(&stopped_running, grace_ms);
    }
    while (running) {
        bw_kvm_force_exit();
        qemu_cond_timedwait_bql(&stopped_running, KICK_AGAIN_MS);
    }
}

void bw_after_poll(void)
{
    if (settings.path) {
        if (bw_on_hardware) {
            let_guest_run_a_while();
        }
        qatomic_set(&parked, true);
        if (running) {
            wait_for_vcpu();
        }
        bw_bus_begin_outside();
    }
}

void bw_on_shutdown(void)
{
    if (started) {
        g_autoptr(GString) final_message = g_string_new(bw_ending_cause());

        bw_transfers_finish();
        end_parking();
        if (bw_ram_written()->len * BW_PAGE_SIZE >= SLOW_LAST_CHECKPOINT) {
            fprintf(stderr, "storing the guest's last %" PRIu64 " MiB of memory\n",
                    bw_ram_written()->len * BW_PAGE_SIZE / MiB);
        }
        WITH_RCU_READ_LOCK_GUARD () {
            bw_log_checkpoint();
        }
        bw_images_finish();
        bw_writer_finish();
        bw_console_report(final_message);
        g_string_append_printf(final_message, "\n%s", bw_writer_failure() ?: "");
        tell_parent(final_message->str);
    }
}
