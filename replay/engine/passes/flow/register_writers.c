#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/passes/flow/register_writers.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"
#include "engine/play/snapshots.h"
#include "engine/play/timed_events.h"

/* The delivery of an interrupt writes these. */
#define BY_DELIVERY (BIT_ULL(BW_GENERAL_BIT + R_ESP) | BIT_ULL(BW_RIP_AND_FLAGS_BIT))

static struct {
    /* Counts the searches, so that a block's verdict is known to be this one's. */
    uint64_t number;
    BwVcpu *vcpu;
    uint64_t wanted;
    const BwEncoding *innocent;
    size_t innocent_count;
    /* The time after the latest step that was found, or 0. */
    uint64_t found_end;
    /* The CPU's task register, as it was last seen. */
    uint32_t task;
} search;

static void note_writer(uint64_t time)
{
    if (bw_vcpu == search.vcpu) {
        search.found_end = MAX(search.found_end, time + 1);
    }
}

static bool is_suspect(const BwProbedInstruction *instruction)
{
    if (!(instruction->writes & search.wanted)) {
        return false;
    }
    for (size_t i = 0; !instruction->is_unsure && i < search.innocent_count; i++) {
        if (!memcmp(&search.innocent[i], &instruction->encoding, sizeof(BwEncoding))) {
            return false;
        }
    }
    return true;
}

/* A block's verdict is the index of its last suspect, or -1. */
static void on_block(BwProbedBlock *block, bool repeats, uint64_t last_time)
{
    int last = block->count - 1;

    if (block->seen_in != search.number) {
        block->seen_in = search.number;
        block->verdict = last;
        while (block->verdict >= 0 && !is_suspect(&block->instructions[block->verdict])) {
            block->verdict--;
        }
    }
    if (block->verdict >= (repeats ? last : 0)) {
        note_writer(last_time - (last - block->verdict));
    }
}

static void after_steps(uint64_t start G_GNUC_UNUSED)
{
    uint32_t task = cpu_env(search.vcpu->cpu)->tr.selector;

    /* Through a task gate, a delivery loads all general registers. */
    if (bw_vcpu->last_delivery.time == bw_now() - 1 &&
        (search.wanted & BY_DELIVERY || task != search.task)) {
        note_writer(bw_now() - 1);
    }
    search.task = task;
}

static void replay(uint64_t start, uint64_t end, bool cpu_may_get_turn)
{
    static const BwObserver observer = {.after_steps = after_steps, .probes = &bw_register_probes};

    bw_player_seek(start);
    if (search.vcpu->present) {
        search.task = cpu_env(search.vcpu->cpu)->tr.selector;
    }
    if (search.vcpu->present && (cpu_may_get_turn || bw_vcpu == search.vcpu)) {
        bw_listen_to_registers(&(BwRegisterListener){search.wanted, on_block, note_writer},
                               &observer, end);
    }
}

uint64_t bw_last_register_writer(uint64_t end, unsigned cpu, BwRegisterBit bit,
                                 const BwEncoding *innocent, size_t innocent_count)
{
    uint32_t interval = bw_checkpoint_before(end - 1);
    uint64_t first = bw_checkpoint_time(interval), reset_end = 0;
    bool gets_turn = false;
    size_t count = 0;

    search = (typeof(search)){.number = search.number + 1,
                              .vcpu = &bw_vcpus[cpu],
                              .wanted = BIT_ULL(bit),
                              .innocent = innocent,
                              .innocent_count = innocent_count};
    for (const BwEvent *event = bw_timed_events(interval, &count); count-- && event->time < end;
         event++) {
        gets_turn |= event->kind == BW_SWITCH && event->value == cpu;
        if (event->kind == BW_RESET && event->cpu == cpu) {
            first = reset_end = event->time + 1;
        }
    }
    while (end > first && !search.found_end) {
        uint64_t start = MAX(first, bw_snapshot_before(end - 1));

        replay(start, end, gets_turn);
        end = start;
    }
    return (search.found_end ?: reset_end) - 1;
}
