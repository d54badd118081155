#include "engine/qemu.h"

#include "engine/machine/landmark.h"
#include "engine/machine/tcg/steps.h"
#include "engine/record/devices/bus.h"
#include "engine/record/devices/ending.h"
#include "engine/record/devices/interrupts.h"
#include "engine/record/devices/schedule.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/log.h"
#include "engine/record/kvm/exits.h"
#include "engine/record/kvm/grace.h"
#include "engine/record/kvm/marks.h"
#include "engine/record/kvm/progress.h"
#include "engine/record/kvm/redraw.h"
#include "engine/record/kvm/registers.h"
#include "engine/record/kvm/run.h"
#include "engine/record/kvm/slots.h"
#include "engine/record/kvm/turns.h"
#include "engine/record/kvm/vm.h"

static int64_t left_guest_ns;

static void on_kick(int signal G_GNUC_UNUSED)
{
    /* Ending KVM_RUN is all that the signal is for. */
}

void bw_kvm_open(void)
{
    sigaction(SIG_IPI, &(struct sigaction){.sa_handler = on_kick, .sa_flags = SA_RESTART}, NULL);
    bw_vm_create();
    bw_redraw_whole_screens();
}

void bw_kvm_adopt_new_cpus(void)
{
    BW_FOR_EACH_CPU {
        if (!bw_vcpu->kvm) {
            bw_vm_create();
        }
    }
}

void bw_kvm_ask_to_leave(void)
{
    for (unsigned i = 0; i < BW_MOST_CPUS; i++) {
        if (bw_vcpus[i].kvm) {
            bw_vcpus[i].kvm->control->leave_after_tsc = true;
        }
    }
}

void bw_kvm_force_exit(void)
{
    pthread_kill(first_cpu->thread->thread, SIG_IPI);
}

int64_t bw_kvm_left_guest_ns(void)
{
    return left_guest_ns;
}

/* The recorder does not know what the TLB holds, so a checkpoint's is empty. */
static void empty_tlb(void)
{
    BwEvent drop = bw_event_here(BW_FILL, 0);

    bw_vcpu->kvm->control->empty_tlb = true;
    if (bw_now()) {
        drop.own_step = true;
        drop.value = BW_DROPPED_ALL;
        bw_log_add(&drop);
    }
}

static void prepare_for_checkpoint(void)
{
    bw_kvm_push_after_reset();
    bw_kvm_pull_all();
    empty_tlb();
    bw_slots_harvest(NULL, NULL);
    bw_kvm_forget_cr8();
    bw_vcpu->kvm->has_run = false;
}

void bw_kvm_before_checkpoint(void)
{
    /* The running CPU comes first, since a step's first event has its landmark. */
    prepare_for_checkpoint();
    BW_FOR_EACH_CPU {
        if (bw_vcpu->kvm->has_run) {
            prepare_for_checkpoint();
        }
    }
    if (bw_now()) {
        bw_kvm_note_progress();
    }
    bw_kvm_marks_begin_interval();
}

void bw_kvm_before_unplug(void)
{
    bw_slots_harvest(NULL, NULL);
    bw_kvm_forget_cr8();
}

static bool main_loop_waits(void)
{
    return qatomic_read(&bw_cpu->exit_request) || qemu_shutdown_requested_get();
}

static bool mark_is_wanted(BwMarkKind kind)
{
    int requests = qatomic_read(&bw_cpu->interrupt_request);

    return main_loop_waits() || requests & ~CPU_INTERRUPT_HARD ||
           (requests && bw_vcpu->kvm->run->if_flag) || bw_turn_ends_at(kind);
}

/* With `complete_only`, KVM finishes the instruction that exited, and runs no other. */
static uint32_t enter_guest(bool complete_only)
{
    struct kvm_run *run = bw_vcpu->kvm->run;
    int64_t entered_ns;
    int result;

    bw_slots_prepare_to_run();
    bw_kvm_lend_cr8();
    bw_vcpu->kvm->has_run = true;
    run->immediate_exit = complete_only;
    run->request_interrupt_window = !!(bw_cpu->interrupt_request & CPU_INTERRUPT_HARD);
    entered_ns = get_clock();
    result = ioctl(bw_vcpu->kvm->fd, KVM_RUN, 0);
    if (result < 0 && errno != EINTR && errno != EAGAIN && !bw_vcpu->kvm->control->broken) {
        bw_vm_check(result, "KVM_RUN");
    }
    left_guest_ns = get_clock();
    bw_vcpu->kvm->ran_ns += left_guest_ns - entered_ns;
    bw_kvm_log_ring();
    bw_kvm_take_back_cr8();
    return result < 0 ? KVM_EXIT_INTR : run->exit_reason;
}

/* KVM's state is void after a triple fault, so the replay adopts it as it would a reset. */
static void shut_down(void)
{
    bw_cpu->halted = 1;
    bw_kvm_mark(BW_MARK_SHUTDOWN, bw_vcpu->kvm->ran_ns);
    BQL_LOCK_GUARD();
    bw_bus_begin_outside();
    cpu_reset(bw_cpu);
    bw_cpu->halted = 1;
    bw_bus_end_outside();
    bw_ending_note_triple_fault();
    qemu_system_reset_request(SHUTDOWN_CAUSE_GUEST_RESET);
}

static void give_up(uint32_t reason)
{
    bw_kvm_pull_exit_registers();
    bw_writer_fail(bw_vcpu->kvm->control->broken
                       ? g_strdup("the module could not log an event, and dmesg says why")
                       : g_strdup_printf("KVM cannot run the guest at RIP %#" PRIx64
                                         " (exit reason %u)",
                                         bw_env->eip, reason));
}

static void run_to_mark(void)
{
    /* What the place is once the instruction that exited is complete, if that is being done. */
    BwMarkKind completed = BW_MARK_FORCED;
    bool completing = false;

    for (bw_vcpu->kvm->ran_ns = 0;;) {
        uint32_t reason = enter_guest(completing);
        BwMarkKind kind = completing ? completed : BW_MARK_FORCED;

        completing = false;
        switch (bw_vcpu->kvm->control->broken ? KVM_EXIT_UNKNOWN : reason) {
        case KVM_EXIT_IO:
        case KVM_EXIT_MMIO:
        case KVM_EXIT_X86_RDMSR:
        case KVM_EXIT_X86_WRMSR:
            completed = bw_kvm_serve_access() ? BW_MARK_PROMPT : BW_MARK_FORCED;
            completing = mark_is_wanted(completed);
            continue;
        case KVM_EXIT_HLT:
            bw_cpu->halted = 1;
            kind = BW_MARK_HALT;
            break;
        case KVM_EXIT_IRQ_WINDOW_OPEN:
            /* Interrupts have been off since the event or mark at which the request came. */
            kind = BW_MARK_FIRST;
            break;
        case KVM_EXIT_INTR:
            kind = bw_vcpu->kvm->control->left_after_tsc ? BW_MARK_PROMPT : kind;
            bw_vcpu->kvm->control->left_after_tsc = false;
            if (!mark_is_wanted(kind)) {
                continue;
            }
            break;
        case KVM_EXIT_SET_TPR:
            if (!bw_cpu->interrupt_request) {
                continue;
            }
            break;
        case KVM_EXIT_SHUTDOWN:
            return shut_down();
        default:
            return give_up(reason);
        }
        if (bw_kvm_mark(kind, bw_vcpu->kvm->ran_ns)) {
            bw_grace_note_mark(kind == BW_MARK_FORCED);
            if (kind == BW_MARK_FORCED) {
                bw_turn_note_forced_mark(get_clock() - left_guest_ns);
            }
            return;
        }
        /* A trap that is due after HLT wakes it. */
        bw_cpu->halted = 0;
    }
}

static bool inject_interrupt(void)
{
    int held_back = CPU_INTERRUPT_MCE;
    BwEvent event;

    held_back |= bw_vcpu->kvm->run->ready_for_interrupt_injection ? 0 : CPU_INTERRUPT_HARD;
    held_back |= bw_env->hflags & HF_INHIBIT_IRQ_MASK ? CPU_INTERRUPT_NMI : 0;
    /* An INIT keeps the vector registers and many MSRs, so they must be known. */
    if (bw_cpu->interrupt_request & CPU_INTERRUPT_INIT) {
        bw_kvm_pull_all();
    }
    if (!bw_accept_interrupt(&event, held_back)) {
        return false;
    }
    event.address = cpu_compute_eflags(bw_env);
    bw_log_add(&event);
    bw_kvm_note_progress();
    if (event.kind == BW_NMI) {
        BW_IOCTL(bw_vcpu->kvm->fd, KVM_NMI, 0);
    } else {
        BW_IOCTL(bw_vcpu->kvm->fd, KVM_INTERRUPT, &(struct kvm_interrupt){event.value});
    }
    bw_cpu->halted = 0;
    return true;
}

static void let_kicks_in(void)
{
    static bool done;
    sigset_t kick;

    if (!done) {
        sigemptyset(&kick);
        sigaddset(&kick, SIG_IPI);
        done = !pthread_sigmask(SIG_UNBLOCK, &kick, NULL);
    }
}

void bw_kvm_run(void)
{
    let_kicks_in();
    bw_vcpu->kvm->control->leave_after_tsc = false;
    if (main_loop_waits()) {
        return;
    }
    bw_kvm_push_after_reset();
    if (!(qatomic_read(&bw_cpu->interrupt_request) && inject_interrupt()) && bw_cpu->halted) {
        return bw_schedule_end_turn();
    }
    bw_kvm_push_after_reset();
    bw_turn_resume();
    run_to_mark();
    bw_turn_suspend();
    bw_log_tick(bw_vcpu->kvm->ran_ns);
}
