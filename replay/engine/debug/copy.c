#include "engine/qemu.h"

#include "engine/debug/copy.h"
#include "engine/machine/driver.h"
#include "engine/machine/memory/jump_cache.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/store_marks.h"
#include "engine/machine/mmu/pdptes.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/observer.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/machine/tcg/state.h"
#include "engine/machine/tcg/steps.h"
#include "engine/play/board.h"
#include "engine/play/file/failure.h"
#include "engine/play/pages.h"
#include "engine/play/player.h"
#include "engine/play/timed_events.h"

/* A PC has no device between its local APIC and its firmware. */
#define SCRATCH_PADDR 0xff000000

static struct {
    bool exists;
    /* What the TSC would have been at time 0. */
    uint64_t tsc;
    /* As the replay has them. */
    bool on_hardware;
    BwTlbModel tlb_model;
} copy;

static struct {
    uint64_t return_address;
    bool pages_in;
    /* These tell the thread that makes the call from any other in user mode. */
    bool began_in_user_mode;
    uint64_t root, thread_pointer;
    bool was_in_kernel;
    /* The page fault that the kernel is handling, and the state in which it struck, or NULL. */
    BwEvent fault;
    GBytes *at_fault;
    BwCallOutcome outcome;
} call;

static bool in_user_mode(void)
{
    return (bw_env->hflags & HF_CPL_MASK) == 3;
}

static G_NORETURN void give_up(BwCallEnd end, const BwEvent *event)
{
    call.outcome = (BwCallOutcome){end, event->address, event->value};
    bw_env->eip = event->rip;
    bw_fail(BW_REFUSED, event->time, "the call cannot go on");
}

static void access_outside(const BwEvent *event)
{
    switch (event->kind) {
    case BW_PORT_READ:
    case BW_PORT_WRITE:
        give_up(BW_CALL_PORT, event);
    case BW_MMIO_READ:
    case BW_MMIO_WRITE:
        give_up(BW_CALL_MMIO, event);
    case BW_CPUID:
        give_up(BW_CALL_CPUID, event);
    default:
        give_up(BW_CALL_APIC, event);
    }
}

static void input(BwEvent *event)
{
    if (event->kind == BW_TSC) {
        event->value = copy.tsc + event->time;
    } else if (event->kind == BW_RANDOM) {
        event->value = ldq_le_p(bw_hash(&event->time, sizeof(event->time)).bytes);
    } else {
        access_outside(event);
    }
}

static void ignore(const BwEvent *event G_GNUC_UNUSED)
{
}

static void mmu_write(const BwEvent *event, uintptr_t ra G_GNUC_UNUSED)
{
    *bw_map_host_for_write(event->address) |= event->value;
    bw_ram_changed(bw_map_offset(event->address), 1);
}

static void control_write(void)
{
}

static void need_page(uint64_t offset)
{
    if (offset < bw_ram_size()) {
        bw_pages_need(offset);
    }
}

static const BwEvent *no_result(uintptr_t ra G_GNUC_UNUSED)
{
    return NULL;
}

static const BwDriver driver = {
    .input = input,
    .output = access_outside,
    .note = ignore,
    .mmu_write = mmu_write,
    .control_write = control_write,
    .need_page = need_page,
    .logged_result = no_result,
};

static void on_exception(const BwEvent *exception)
{
    if (!call.pages_in || (uint32_t)exception->value != EXCP0E_PAGE || exception->address >> 63) {
        give_up(BW_CALL_FAULT, exception);
    }
    if (in_user_mode()) {
        call.fault = *exception;
        g_clear_pointer(&call.at_fault, g_bytes_unref);
        call.at_fault = bw_state_save();
    }
}

static bool is_back_in_own_thread(void)
{
    return call.began_in_user_mode && BW_PAGE_OF(bw_env->cr[3]) == call.root &&
           bw_env->segs[R_FS].base == call.thread_pointer &&
           (!call.at_fault || bw_env->eip == call.fault.rip);
}

/* A change of privilege level always ends up here, since it ends its block. */
static bool breaks_at(uint64_t pc, uint64_t time G_GNUC_UNUSED)
{
    if (in_user_mode() && call.was_in_kernel) {
        if (!is_back_in_own_thread()) {
            call.outcome.end = BW_CALL_ELSEWHERE;
            return true;
        }
        g_clear_pointer(&call.at_fault, g_bytes_unref);
    }
    call.was_in_kernel = !in_user_mode();
    if (call.was_in_kernel && call.began_in_user_mode && !call.pages_in) {
        call.outcome.end = BW_CALL_SYSTEM_CALL;
    }
    if (pc == call.return_address && in_user_mode() == call.began_in_user_mode) {
        call.outcome.end = BW_CALL_RETURNED;
    }
    return call.outcome.end != BW_CALL_RUNNING;
}

static gint by_address(gconstpointer one, gconstpointer other)
{
    uint64_t a = ((const BwMapRange *)one)->address, b = ((const BwMapRange *)other)->address;

    return (a > b) - (a < b);
}

static void map_scratch(uint64_t vaddr, uint64_t size)
{
    BwMapRange scratch = {SCRATCH_PADDR, size, bw_board_blank_scratch(size), BW_RAM};
    size_t count;
    const BwMapRange *ranges = bw_map_ranges(&count);
    GArray *all = g_array_new(false, false, sizeof(BwMapRange));
    BW_DEFER(g_array_unref, all);

    g_array_append_vals(all, ranges, count);
    g_array_append_val(all, scratch);
    g_array_sort(all, by_address);

    GBytes *map = g_bytes_new(all->data, all->len * sizeof(BwMapRange));
    BW_DEFER(g_bytes_unref, map);

    if (!bw_map_stage(map)) {
        bw_fail(BW_REFUSED, bw_now(), "the machine has no room for a call's scratch memory");
    }
    bw_map_commit();
    bw_window = (BwWindow){vaddr, size, SCRATCH_PADDR};
}

void bw_copy_begin(uint64_t tsc, uint64_t scratch, uint64_t scratch_size)
{
    copy.exists = true;
    copy.tsc = tsc - bw_now();
    copy.on_hardware = bw_on_hardware;
    copy.tlb_model = bw_tlb_model;
    bw_player_leave_recording();
    bw_driver = &driver;
    /* There is no log to say how the hardware's MMU would have gone on. */
    if (bw_on_hardware) {
        bw_on_hardware = false;
        bw_tlb_model = BW_TLB_PAGES_ONLY;
        tb_flush(bw_cpu);
    }
    bw_marks_remove_from_code();
    map_scratch(scratch, scratch_size);
}

void bw_copy_end(void)
{
    if (copy.exists) {
        copy.exists = false;
        bw_window.size = 0;
        bw_driver = &bw_replay_driver;
        bw_tlb_model = copy.tlb_model;
        if ((bw_on_hardware = copy.on_hardware)) {
            tb_flush(bw_cpu);
        }
    }
}

bool bw_is_copy(void)
{
    return copy.exists;
}

static void require_copy(void)
{
    if (!copy.exists) {
        bw_fail(BW_REFUSED, bw_now(), "a replay cannot be changed");
    }
}

void bw_copy_load_state(GBytes *state)
{
    require_copy();
    if (!bw_state_load(state)) {
        bw_fail(BW_REFUSED, bw_now(), "the CPU's state is malformed");
    }
    bw_tlb_reset();
    bw_jumps_doubt();
    if (bw_pdptes_are_loaded_by(3, bw_env->cr[3])) {
        bw_pdptes_load(bw_env->cr[3]);
    }
    g_clear_pointer(&call.at_fault, g_bytes_unref);
    call.began_in_user_mode = in_user_mode();
    call.was_in_kernel = !in_user_mode();
    call.root = BW_PAGE_OF(bw_env->cr[3]);
    call.thread_pointer = bw_env->segs[R_FS].base;
}

void bw_copy_write(uint64_t paddr, const uint8_t *bytes, size_t size)
{
    const BwMapRange *range = bw_map_find(paddr);

    require_copy();
    if (range && range->kind == BW_RAM && size && size <= BW_PAGE_SIZE - BW_IN_PAGE(paddr)) {
        memcpy(bw_map_host_for_write(paddr), bytes, size);
        bw_ram_changed(bw_map_offset(paddr), size);
    }
}

static void run_until(void *its_limit)
{
    uint64_t limit = *(uint64_t *)its_limit;

    while (call.outcome.end == BW_CALL_RUNNING && bw_now() < limit) {
        bw_clear_attention();
        bw_run(limit);
        if (bw_cpu->halted) {
            call.outcome.end = BW_CALL_HALTED;
        }
    }
}

BwCallOutcome bw_copy_run(uint64_t return_address, uint64_t steps, bool pages_in)
{
    uint64_t limit = bw_now() + steps;

    require_copy();
    call.return_address = return_address;
    call.pages_in = pages_in;
    call.outcome = (BwCallOutcome){BW_CALL_RUNNING, 0, 0};
    bw_blocks_arm_breakpoints(&return_address, 1);
    bw_observe(&(BwObserver){.breaks_at = breaks_at, .exception = on_exception});
    if (bw_try(run_until, &limit) != BW_OK && call.outcome.end == BW_CALL_RUNNING) {
        bw_fail_again();
    }
    bw_observe(NULL);
    bw_set_now(bw_now());
    if (call.outcome.end > BW_CALL_RETURNED && call.at_fault) {
        call.outcome = (BwCallOutcome){BW_CALL_FAULT, call.fault.address, call.fault.value};
        bw_copy_load_state(call.at_fault);
    }
    return call.outcome;
}
