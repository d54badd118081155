#include "engine/qemu.h"

#include "engine/passes/stale/left_out.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"

/* For each CPU, when it last took each vector, and when its last turn ended. */
static uint64_t last_taken[BW_MOST_CPUS][256], last_parked[BW_MOST_CPUS];
static uint32_t first_unread;

static void read_rest_of_log(void)
{
    GByteArray *log = g_byte_array_new();
    BW_DEFER(g_byte_array_unref, log);
    GArray *events = g_array_new(false, false, sizeof(BwEvent));
    BW_DEFER(g_array_unref, events);

    first_unread = MAX(first_unread, bw_first_checkpoint());
    for (; first_unread < bw_last_checkpoint(); first_unread++) {
        bw_read_events(first_unread, true, log, events);
        for (unsigned i = 0; i < events->len; i++) {
            const BwEvent *event = &g_array_index(events, BwEvent, i);

            if (event->kind == BW_INTERRUPT && event->cpu < BW_MOST_CPUS) {
                last_taken[event->cpu][(uint8_t)event->value] = event->time;
            } else if (event->kind == BW_SWITCH && event->cpu < BW_MOST_CPUS) {
                last_parked[event->cpu] = event->time;
            }
        }
    }
}

bool bw_is_left_out(const BwVcpu *vcpu, uint8_t vector, uint64_t sent)
{
    const CPUX86State *env = cpu_env(vcpu->cpu);

    if (!(env->eflags & IF_MASK) || env->hflags & HF_INHIBIT_IRQ_MASK) {
        return false;
    }
    read_rest_of_log();
    return last_parked[vcpu->number] > sent && last_taken[vcpu->number][vector] < sent;
}
