#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/driver.h"
#include "engine/machine/landmark.h"
#include "engine/machine/memory/mmio.h"
#include "engine/machine/memory/vga_window.h"

void bw_mmio_forget_fetches(void)
{
    bw_vcpu->mmio_fetches.count = 0;
}

static uint64_t fetch_from_mmio(uint64_t address, unsigned size)
{
    if (bw_vcpu->mmio_fetches.count && bw_vcpu->mmio_fetches.reads[0].time != bw_now()) {
        bw_mmio_forget_fetches();
    }
    for (unsigned i = 0; i < bw_vcpu->mmio_fetches.count; i++) {
        if (bw_vcpu->mmio_fetches.reads[i].address == address &&
            bw_vcpu->mmio_fetches.reads[i].size == size) {
            return bw_vcpu->mmio_fetches.reads[i].value;
        }
    }
    g_assert(bw_vcpu->mmio_fetches.count < ARRAY_SIZE(bw_vcpu->mmio_fetches.reads));
    bw_vcpu->mmio_fetches.reads[bw_vcpu->mmio_fetches.count] =
        (BwEvent){.time = bw_now(),
                  .address = address,
                  .size = size,
                  .value = bw_input(BW_MMIO_READ, address, size, 0)};
    return bw_vcpu->mmio_fetches.reads[bw_vcpu->mmio_fetches.count++].value;
}

/* When code is translated must not matter, so a fetch leaves the latches alone. */
static uint64_t fetch_from_vga(uint64_t address, unsigned size)
{
    uint64_t value = 0;

    while (size--) {
        value = value << 8 | (uint8_t)bw_vga_peek(address + size);
    }
    return value;
}

static uint64_t access_vga(BwEventKind kind, uint64_t address, unsigned size, uint64_t value)
{
    BwEvent access = bw_on_hardware ? bw_event_here(kind, bw_cpu->mem_io_pc)
                                    : (BwEvent){.time = bw_position(bw_cpu->mem_io_pc).time};

    access.kind = kind;
    access.address = address;
    access.size = size;
    access.value = value;
    if (bw_on_hardware) {
        bw_driver->before_vga_access(&access);
    }
    bw_vga_access(&access);
    return access.value;
}

/* QEMU's monitor reads through the CPU's address space too. It gets no device. */
static uint64_t mmio_read(void *opaque G_GNUC_UNUSED, hwaddr address, unsigned size)
{
    if (!qemu_cpu_is_self(bw_cpu)) {
        return 0;
    }
    if (bw_vga_claims(address)) {
        return bw_is_translating() ? fetch_from_vga(address, size)
                                   : access_vga(BW_MMIO_READ, address, size, 0);
    }
    return bw_is_translating() ? fetch_from_mmio(address, size)
                               : bw_input(BW_MMIO_READ, address, size, bw_cpu->mem_io_pc);
}

static void mmio_write(void *opaque G_GNUC_UNUSED, hwaddr address, uint64_t value, unsigned size)
{
    if (!qemu_cpu_is_self(bw_cpu)) {
        return;
    }
    if (bw_vga_claims(address)) {
        access_vga(BW_MMIO_WRITE, address, size, value);
    } else {
        bw_output(BW_MMIO_WRITE, address, size, value, bw_cpu->mem_io_pc);
    }
}

const MemoryRegionOps bw_mmio_ops = {
    .read = mmio_read,
    .write = mmio_write,
    .endianness = DEVICE_LITTLE_ENDIAN,
    .valid = {.min_access_size = 1, .max_access_size = 8, .unaligned = true},
    .impl = {.min_access_size = 1, .max_access_size = 8, .unaligned = true},
};
