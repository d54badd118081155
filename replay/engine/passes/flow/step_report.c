#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/peek.h"
#include "engine/machine/memory/vga_window.h"
#include "engine/machine/tcg/state.h"
#include "engine/passes/flow/probes.h"
#include "engine/passes/flow/step_report.h"
#include "engine/play/file/failure.h"

static BwStepReport report;
static GArray *accesses;
/* The bytes of each access, as they were before it. */
static GByteArray *old_bytes;

static void append_memory(GByteArray *out, uint64_t paddr, size_t size)
{
    static const uint8_t of_device[BW_PAGE_SIZE];
    unsigned start = out->len;

    if (!bw_peek_physical(paddr, size, out)) {
        g_byte_array_append(out, of_device, size - (out->len - start));
    }
}

static void add_access(BwStepAccess access)
{
    access.size = MIN(access.size, BW_PAGE_SIZE - BW_IN_PAGE(access.paddr));
    access.is_device = !bw_map_find(access.paddr) && bw_vga_peek(access.paddr) < 0;
    g_array_append_val(accesses, access);
    if (access.is_virtual) {
        append_memory(old_bytes, access.paddr, access.size);
    }
}

static int watch_flags(uint64_t vaddr G_GNUC_UNUSED, uint64_t paddr G_GNUC_UNUSED)
{
    return BP_MEM_READ | BP_MEM_WRITE;
}

static void watched_access(uint64_t vaddr, uint64_t paddr, unsigned size, int flags, uintptr_t ra)
{
    BwStepAccess access = {bw_position(ra).time,
                           vaddr,
                           paddr,
                           size,
                           .is_virtual = true,
                           .in_delivery = !bw_vcpu->in_block};

    if (flags & BP_MEM_READ) {
        add_access(access);
    }
    if (flags & BP_MEM_WRITE) {
        access.is_write = true;
        add_access(access);
    }
}

static void before_write(const BwEvent *event, uint64_t paddr, const uint8_t *bytes G_GNUC_UNUSED,
                         size_t size, uintptr_t ra G_GNUC_UNUSED)
{
    add_access((BwStepAccess){.time = event->time,
                              .paddr = paddr,
                              .size = size,
                              .is_write = true,
                              .writer = bw_event_writer(event)});
}

static void on_exception(const BwEvent *exception)
{
    if (report.vector == UINT64_MAX) {
        report.vector = (uint8_t)exception->value;
    }
}

static void on_block(BwProbedBlock *block, bool repeats G_GNUC_UNUSED,
                     uint64_t last_time G_GNUC_UNUSED)
{
    const BwEncoding *encoding = &block->instructions[0].encoding;

    if (!report.began) {
        report.began = true;
        report.code_size = encoding->size;
        memcpy(report.code, encoding->code, encoding->size);
    }
}

static void append_state(GByteArray *out, GBytes *state)
{
    g_byte_array_append(out, g_bytes_get_data(state, NULL), g_bytes_get_size(state));
}

static void replay(uint64_t until)
{
    static const BwObserver observer = {
        .exception = on_exception,
        .watch_flags = watch_flags,
        .watched_access = watched_access,
        .before_write = before_write,
        .probes = &bw_register_probes,
    };

    bw_flush_soft_tlbs();
    bw_listen_to_registers(&(BwRegisterListener){BIT_ULL(BW_RIP_AND_FLAGS_BIT), on_block, NULL},
                           &observer, until);
    bw_flush_soft_tlbs();
}

void bw_report_steps(uint64_t until, GByteArray *out)
{
    BwVcpu *vcpu = bw_vcpu;
    const uint8_t *old;
    GBytes *before = bw_state_save();
    BW_DEFER(g_bytes_unref, before);

    if (!accesses) {
        accesses = g_array_new(false, false, sizeof(BwStepAccess));
        old_bytes = g_byte_array_new();
    }
    g_array_set_size(accesses, 0);
    g_byte_array_set_size(old_bytes, 0);
    report = (BwStepReport){.cpu = vcpu->number, .vector = UINT64_MAX};
    vcpu->last_delivery.time = UINT64_MAX;
    replay(until);
    report.delivered = vcpu->last_delivery.time != UINT64_MAX;
    report.access_count = accesses->len;

    g_byte_array_append(out, (uint8_t *)&report, sizeof(report));
    g_byte_array_append(out, (uint8_t *)accesses->data, accesses->len * sizeof(BwStepAccess));
    append_state(out, before);
    BW_WITH_CPU (vcpu) {
        GBytes *after = bw_state_save();

        append_state(out, after);
        g_bytes_unref(after);
    }
    old = old_bytes->data;
    for (unsigned i = 0; i < accesses->len; i++) {
        const BwStepAccess *access = &g_array_index(accesses, BwStepAccess, i);

        if (access->is_virtual) {
            g_byte_array_append(out, old, access->size);
            append_memory(out, access->paddr, access->size);
            old += access->size;
        }
    }
}
