#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/observer.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/record/devices/ending.h"
#include "engine/record/devices/run_control.h"
#include "engine/record/file/log.h"

#define SOCKET_SETTING "BACKWALK_RUN_CONTROL_FD"

typedef enum OrderKind { RELEASE, PAUSE, RUN, QUIT } OrderKind;

/* A breakpoint has no flags. Those of a watchpoint are BP_MEM_READ, BP_MEM_WRITE or both. */
typedef struct Place {
    uint64_t flags, address, size, physical;
} Place;

typedef struct Order {
    uint64_t kind, stepped_cpu, hits_to_pass;
    Place places[];
} Order;

static int stub = -1;
static unsigned answers_owed;

/* The last RUN, until the guest is paused. */
static Order *run;
static size_t place_count;
static bool is_armed = true, is_pausing, paused_by_order;

void bw_run_control_pause(void)
{
    is_pausing = true;
    bw_request_attention();
    qemu_system_debug_request();
}

bool bw_run_control_is_pausing(void)
{
    return is_pausing;
}

bool bw_run_control_is_stepping(void)
{
    return run && run->stepped_cpu == bw_vcpu->number;
}

/* The execution loop may ask about one step several times. */
static bool passes_hit(uint64_t time)
{
    static uint64_t passed = UINT64_MAX;

    if (time != passed && run->hits_to_pass) {
        run->hits_to_pass--;
        passed = time;
    }
    return time == passed;
}

/* A replay knows of a hit only if it has the step, so the pause comes after that. */
static bool breaks_at(uint64_t pc, uint64_t time)
{
    for (size_t i = 0; i < place_count && !bw_run_control_is_stepping(); i++) {
        if (!run->places[i].flags && run->places[i].address == pc && !passes_hit(time)) {
            run->stepped_cpu = bw_vcpu->number;
            return true;
        }
    }
    return false;
}

static int flags_at(uint64_t vaddr, uint64_t paddr, uint64_t size)
{
    int flags = 0;

    for (size_t i = 0; i < place_count; i++) {
        const Place *place = &run->places[i];

        if (ranges_overlap(place->physical ? paddr : vaddr, size, place->address, place->size)) {
            flags |= place->flags;
        }
    }
    return flags;
}

static int watch_flags(uint64_t vaddr, uint64_t paddr)
{
    return flags_at(BW_PAGE_OF(vaddr), BW_PAGE_OF(paddr), BW_PAGE_SIZE);
}

/* The block runs to its end, so that no instruction starts twice. */
static void watched_access(uint64_t vaddr, uint64_t paddr, unsigned size, int flags, uintptr_t ra)
{
    if (flags_at(vaddr, paddr, size) & flags && !passes_hit(bw_position(ra).time)) {
        bw_run_control_pause();
    }
}

void bw_run_control_arm(void)
{
    static const BwObserver observer = {
        .breaks_at = breaks_at,
        .watch_flags = watch_flags,
        .watched_access = watched_access,
    };
    g_autofree uint64_t *breakpoints = NULL;
    size_t count = 0;

    if (is_armed) {
        return;
    }
    breakpoints = g_new(uint64_t, place_count);
    for (size_t i = 0; i < place_count; i++) {
        if (!run->places[i].flags) {
            breakpoints[count++] = run->places[i].address;
        }
    }
    bw_blocks_arm_breakpoints(breakpoints, count);
    bw_observe(place_count ? &observer : NULL);
    bw_flush_soft_tlbs();
    is_armed = true;
}

static void set_run(Order *order, size_t places)
{
    g_free(run);
    run = order;
    place_count = places;
    is_armed = false;
}

static void on_state_change(void *opaque G_GNUC_UNUSED, bool running, RunState state)
{
    paused_by_order = state == RUN_STATE_DEBUG;
    if (!running) {
        is_pausing = false;
        set_run(NULL, 0);
    }
}

/* A guest that has powered off under -no-shutdown stays as it is. */
static void resume(void)
{
    if (!runstate_is_running() && !runstate_needs_reset()) {
        vm_start();
    }
}

static void on_order(void *opaque G_GNUC_UNUSED)
{
    ssize_t size = recv(stub, NULL, 0, MSG_PEEK | MSG_TRUNC);
    g_autofree Order *order = g_malloc(MAX(size, 0));

    if (size < (ssize_t)sizeof(Order) || recv(stub, order, size, 0) != size) {
        qemu_set_fd_handler(stub, NULL, NULL, NULL);
        set_run(NULL, 0);
        return;
    }
    answers_owed += order->kind == PAUSE || order->kind == RUN;
    switch (order->kind) {
    case RUN:
        set_run(g_steal_pointer(&order), (size - sizeof(Order)) / sizeof(Place));
        return resume();
    case RELEASE:
        return resume();
    case PAUSE:
        return runstate_is_running() ? bw_run_control_pause() : (void)0;
    default:
        return bw_ending_request();
    }
}

void bw_run_control_answer(void)
{
    for (; answers_owed && !runstate_is_running(); answers_owed--) {
        uint64_t answer[] = {bw_now(), paused_by_order};

        WITH_RCU_READ_LOCK_GUARD () {
            bw_log_checkpoint();
        }
        send(stub, answer, sizeof(answer), MSG_NOSIGNAL);
    }
}

void bw_run_control_start(void)
{
    if (getenv(SOCKET_SETTING)) {
        stub = atoi(getenv(SOCKET_SETTING));
        qemu_set_cloexec(stub);
        qemu_set_fd_handler(stub, on_order, NULL, NULL);
        qemu_add_vm_change_state_handler(on_state_change, NULL);
    }
}
