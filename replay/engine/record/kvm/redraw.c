#include "engine/qemu.h"

#include "engine/record/kvm/redraw.h"

static void on_log_sync(MemoryListener *listener G_GNUC_UNUSED, MemoryRegionSection *section)
{
    cpu_physical_memory_set_dirty_range(memory_region_get_ram_addr(section->mr) +
                                            section->offset_within_region,
                                        int128_get64(section->size), BIT(DIRTY_MEMORY_VGA));
}

void bw_redraw_whole_screens(void)
{
    static MemoryListener listener = {.name = "backwalk-redraw", .log_sync = on_log_sync};

    memory_listener_register(&listener, &address_space_memory);
}
