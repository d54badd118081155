#include "engine/qemu.h"

#include "hw/boards.h"

#include "engine/machine/memory/ram.h"
#include "engine/play/board.h"
#include "engine/play/file/failure.h"

void bw_board_add_ram(uint64_t size)
{
    static MemoryRegion ram;
    Error *error = NULL;

    BQL_LOCK_GUARD();
    if (!memory_region_init_ram_flags_nomigrate(&ram, NULL, "ram", size, RAM_NORESERVE, &error)) {
        BW_DEFER(error_free, error);

        bw_fail(BW_REFUSED, 0, "%s", error_get_pretty(error));
    }
    /* Pages are loaded one by one, far apart. A huge page for each would be zeroed for nothing. */
    qemu_madvise(memory_region_get_ram_ptr(&ram), size, QEMU_MADV_NOHUGEPAGE);
    g_assert(memory_region_get_ram_addr(&ram) == 0);
    bw_ram_init(size);
}

/* The recording replaces the CPU's features, so the model here hardly matters. */
static void build(MachineState *machine G_GNUC_UNUSED)
{
    Object *cpu = object_new(X86_CPU_TYPE_NAME("qemu64"));

    object_property_set_uint(cpu, "apic-id", 0, &error_fatal);
    object_property_set_bool(cpu, "apic", false, &error_fatal);
    qdev_realize(DEVICE(cpu), NULL, &error_fatal);
}

static void describe(MachineClass *class)
{
    class->desc = "Backwalk's replay machine";
    class->init = build;
    class->default_ram_size = 0;
}

DEFINE_MACHINE(BW_BOARD, describe)
