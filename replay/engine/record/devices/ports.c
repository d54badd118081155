#include "engine/qemu.h"

#include "engine/machine/vcpu.h"
#include "engine/record/devices/ports.h"

#define ROUTES 256

typedef struct Route {
    uint64_t port, size, offset;
    /* NULL if QEMU must split the access. */
    MemoryRegion *region;
} Route;

static Route routes[ROUTES];

static void on_new_layout(MemoryListener *listener G_GNUC_UNUSED)
{
    memset(routes, 0, sizeof(routes));
}

void bw_ports_start(void)
{
    static MemoryListener listener = {.name = "backwalk-ports", .commit = on_new_layout};

    memory_listener_register(&listener, &address_space_io);
}

static Route route_for(uint64_t port, unsigned size)
{
    hwaddr offset, length = size;
    MemoryRegion *region = address_space_translate(&address_space_io, port, &offset, &length, false,
                                                   MEMTXATTRS_UNSPECIFIED);
    bool is_whole = length == size && !region->ram_block && !region->flush_coalesced_mmio &&
                    memory_access_size(region, size, offset) == (int)size;

    return (Route){port, size, offset, is_whole ? region : NULL};
}

void bw_ports_access(BwEvent *access)
{
    Route *route = &routes[(access->address ^ access->address >> 8) % ROUTES];
    MemTxAttrs attrs = cpu_get_mem_attrs(bw_env);
    bool write = access->kind == BW_PORT_WRITE;

    RCU_READ_LOCK_GUARD();
    BQL_LOCK_GUARD();
    if (route->port != access->address || route->size != access->size) {
        *route = route_for(access->address, access->size);
    }
    if (!route->region) {
        address_space_rw(&address_space_io, access->address, attrs, &access->value, access->size,
                         write);
    } else if (write) {
        memory_region_dispatch_write(route->region, route->offset,
                                     extract64(access->value, 0, 8 * access->size),
                                     size_memop(access->size), attrs);
    } else {
        memory_region_dispatch_read(route->region, route->offset, &access->value,
                                    size_memop(access->size), attrs);
        access->value = extract64(access->value, 0, 8 * access->size);
    }
}
