#include "engine/qemu.h"

#include "hw/boards.h"

#include "engine/machine/memory/footprint.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/tcg/state.h"
#include "engine/machine/vcpu.h"
#include "engine/play/board.h"
#include "engine/play/file/failure.h"

static void make_ram(MemoryRegion *ram, const char *name, uint64_t size)
{
    Error *error = NULL;

    if (!memory_region_init_ram_flags_nomigrate(ram, NULL, name, size, RAM_NORESERVE, &error)) {
        BW_DEFER(error_free, error);

        bw_fail(BW_REFUSED, 0, "%s", error_get_pretty(error));
    }
}

void bw_board_add_ram(uint64_t size)
{
    static MemoryRegion ram;

    BQL_LOCK_GUARD();
    make_ram(&ram, "ram", size);
    /* A seek loads pages one by one, far apart. A huge page for each would be zeroed for nothing.
     */
    bw_footprint_init(size, 0, false);
    g_assert(memory_region_get_ram_addr(&ram) == 0);
    bw_ram_init(size);
}

uint64_t bw_board_blank_scratch(uint64_t size)
{
    static MemoryRegion scratch;
    uint64_t offset;

    BQL_LOCK_GUARD();
    if (!scratch.ram_block) {
        make_ram(&scratch, "scratch", size);
    }
    offset = memory_region_get_ram_addr(&scratch);
    size = memory_region_size(&scratch);
    memset(bw_ram_host(offset), 0, size);
    bw_ram_changed(offset, size);
    return offset;
}

/* The recording replaces the CPU's features, so the model here hardly matters. */
static CPUState *new_cpu(unsigned number)
{
    Object *cpu = object_new(X86_CPU_TYPE_NAME("qemu64"));

    object_property_set_uint(cpu, "apic-id", number, &error_fatal);
    object_property_set_bool(cpu, "apic", false, &error_fatal);
    qdev_realize(DEVICE(cpu), NULL, &error_fatal);
    return CPU(cpu);
}

void bw_board_need_cpus(unsigned count)
{
    static unsigned built = 1;

    for (; built < count; built++) {
        GBytes *model = bw_model_save();
        BW_DEFER(g_bytes_unref, model);
        BQL_LOCK_GUARD();

        /* The new CPU's reset must not pass for something that the running one does. */
        current_cpu = NULL;
        BW_WITH_CPU (bw_vcpu_add(new_cpu(built))) {
            bw_model_load(model);
            bw_vcpu->present = false;
        }
        current_cpu = bw_cpu;
    }
}

static void build(MachineState *machine G_GNUC_UNUSED)
{
    new_cpu(0);
}

static void describe(MachineClass *class)
{
    class->desc = "Backwalk's replay machine";
    class->init = build;
    class->default_ram_size = 0;
}

DEFINE_MACHINE(BW_BOARD, describe)
