/* The instructions whose result comes from outside the CPU, each handed to the driver. */
#include "engine/qemu.h"

#include "engine/machine/driver.h"
#include "engine/machine/landmark.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/machine/tcg/inputs.h"
#include "engine/machine/tcg/steps.h"

static BwEvent input(BwEventKind kind, uint64_t address, unsigned size, uintptr_t ra)
{
    BwEvent event = bw_event_here(kind, ra);

    event.address = address;
    event.size = size;
    bw_driver->input(&event);
    return event;
}

static void output(BwEventKind kind, uint64_t address, unsigned size, uint64_t value, uintptr_t ra)
{
    BwEvent event = bw_event_here(kind, ra);

    event.address = address;
    event.size = size;
    event.value = value;
    bw_driver->output(&event);
}

uint32_t bw_port_read(uint32_t port, unsigned size, uintptr_t ra)
{
    return input(BW_PORT_READ, port, size, ra).value;
}

void bw_port_write(uint32_t port, unsigned size, uint32_t value, uintptr_t ra)
{
    output(BW_PORT_WRITE, port, size, extract32(value, 0, size * 8), ra);
}

uint64_t bw_read_tsc(uintptr_t ra)
{
    return input(BW_TSC, 0, 8, ra).value;
}

uint64_t bw_read_random(uintptr_t ra)
{
    return input(BW_RANDOM, 0, 8, ra).value;
}

uint64_t bw_read_cr8(uintptr_t ra)
{
    return input(BW_CR8, 0, 1, ra).value;
}

static uint64_t register_pair(int high, int low)
{
    return deposit64(bw_env->regs[low], 32, 32, bw_env->regs[high]);
}

void bw_cpuid(uintptr_t ra)
{
    static const int order[] = {R_EAX, R_EBX, R_ECX, R_EDX};
    BwEvent event = input(BW_CPUID, register_pair(R_ECX, R_EAX), BW_CPUID_SIZE, ra);

    for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
        bw_env->regs[order[i]] = (uint32_t)ldl_le_p(event.data + 4 * i);
    }
}

bool bw_is_outside_msr(uint32_t msr, bool write)
{
    return msr == MSR_IA32_APICBASE || (msr >= MSR_APIC_START && msr <= MSR_APIC_END) ||
           (msr == MSR_CORE_THREAD_COUNT && !write);
}

static uint64_t access_msr(BwEventKind kind, uint64_t value, uintptr_t ra)
{
    BwEvent event = bw_event_here(kind, ra);

    event.address = (uint32_t)bw_env->regs[R_ECX];
    event.size = 8;
    event.value = value;
    bw_driver->input(&event);
    if (!event.size) {
        raise_exception_ra(bw_env, EXCP0D_GPF, ra);
    }
    return event.value;
}

bool bw_read_msr(uintptr_t ra)
{
    uint64_t value;

    if (!bw_is_outside_msr(bw_env->regs[R_ECX], false)) {
        return false;
    }
    value = access_msr(BW_MSR_READ, 0, ra);
    bw_env->regs[R_EAX] = (uint32_t)value;
    bw_env->regs[R_EDX] = value >> 32;
    return true;
}

bool bw_write_msr(uintptr_t ra)
{
    if (!bw_is_outside_msr(bw_env->regs[R_ECX], true)) {
        return false;
    }
    access_msr(BW_MSR_WRITE, register_pair(R_EDX, R_EAX), ra);
    return true;
}

/* An instruction in MMIO may be translated more than once for its step, but is read only once. */
static struct {
    BwEvent reads[32];
    unsigned count;
} fetched;

void bw_inputs_forget_fetches(void)
{
    fetched.count = 0;
}

static uint64_t fetch_from_mmio(uint64_t address, unsigned size)
{
    if (fetched.count && fetched.reads[0].time != bw_now()) {
        bw_inputs_forget_fetches();
    }
    for (unsigned i = 0; i < fetched.count; i++) {
        if (fetched.reads[i].address == address && fetched.reads[i].size == size) {
            return fetched.reads[i].value;
        }
    }
    g_assert(fetched.count < ARRAY_SIZE(fetched.reads));
    fetched.reads[fetched.count] = input(BW_MMIO_READ, address, size, 0);
    return fetched.reads[fetched.count++].value;
}

/* QEMU's monitor reads through the CPU's address space too. It gets no device. */
static uint64_t mmio_read(void *opaque G_GNUC_UNUSED, hwaddr address, unsigned size)
{
    if (!qemu_cpu_is_self(bw_cpu)) {
        return 0;
    }
    return bw_blocks_translating() ? fetch_from_mmio(address, size)
                                   : input(BW_MMIO_READ, address, size, bw_cpu->mem_io_pc).value;
}

static void mmio_write(void *opaque G_GNUC_UNUSED, hwaddr address, uint64_t value, unsigned size)
{
    if (qemu_cpu_is_self(bw_cpu)) {
        output(BW_MMIO_WRITE, address, size, value, bw_cpu->mem_io_pc);
    }
}

const MemoryRegionOps bw_mmio_ops = {
    .read = mmio_read,
    .write = mmio_write,
    .endianness = DEVICE_LITTLE_ENDIAN,
    .valid = {.min_access_size = 1, .max_access_size = 8, .unaligned = true},
    .impl = {.min_access_size = 1, .max_access_size = 8, .unaligned = true},
};
