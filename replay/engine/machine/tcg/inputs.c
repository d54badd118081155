/* The instructions whose result comes from outside the CPU, each handed to the driver. */
#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/driver.h"
#include "engine/machine/landmark.h"
#include "engine/machine/tcg/inputs.h"

uint32_t bw_port_read(uint32_t port, unsigned size, uintptr_t ra)
{
    return bw_input(BW_PORT_READ, port, size, ra);
}

void bw_port_write(uint32_t port, unsigned size, uint32_t value, uintptr_t ra)
{
    bw_output(BW_PORT_WRITE, port, size, extract32(value, 0, size * 8), ra);
}

uint64_t bw_read_tsc(uintptr_t ra)
{
    return bw_input(BW_TSC, 0, 8, ra);
}

uint64_t bw_read_random(uintptr_t ra)
{
    return bw_input(BW_RANDOM, 0, 8, ra);
}

uint64_t bw_read_cr8(uintptr_t ra)
{
    return bw_input(BW_CR8, 0, 1, ra);
}

static uint64_t register_pair(int high, int low)
{
    return deposit64(bw_env->regs[low], 32, 32, bw_env->regs[high]);
}

void bw_cpuid(uintptr_t ra)
{
    static const int order[] = {R_EAX, R_EBX, R_ECX, R_EDX};
    BwEvent event = bw_event_here(BW_CPUID, ra);

    event.address = register_pair(R_ECX, R_EAX);
    event.size = BW_CPUID_SIZE;
    bw_driver->input(&event);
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
