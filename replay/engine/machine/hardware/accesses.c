#include "engine/qemu.h"

#include "exec/cpu_ldst.h"

#include "engine/machine/hardware/accesses.h"
#include "engine/machine/hardware/helpers.h"

void bw_probe(CPUX86State *env, uint64_t address, unsigned size, MMUAccessType type, uintptr_t ra)
{
    int mmu_index = cpu_mmu_index(env_cpu(env), false);

    /* With a size of 0, only the translation takes place. */
    probe_access(env, address, 0, type, mmu_index, ra);
    if (BW_IN_PAGE(address) + size > BW_PAGE_SIZE) {
        probe_access(env, BW_PAGE_OF(address) + BW_PAGE_SIZE, 0, type, mmu_index, ra);
    }
}

void helper_bw_probe(CPUX86State *env, target_ulong address, uint32_t size, uint32_t type)
{
    bw_probe(env, address, size, type, GETPC());
}

static bool is_chosen(const void *mask, unsigned at, unsigned element_size)
{
    return ((const int8_t *)mask)[at + element_size - 1] < 0;
}

void helper_bw_load_masked(CPUX86State *env, target_ulong address, void *mask, uint32_t size,
                           uint32_t element_size)
{
    for (unsigned at = 0; at < size; at += element_size) {
        if (is_chosen(mask, at, element_size)) {
            stn_le_p((uint8_t *)&env->xmm_t0 + at, element_size,
                     element_size == 8 ? cpu_ldq_data_ra(env, address + at, GETPC())
                                       : cpu_ldl_data_ra(env, address + at, GETPC()));
        }
    }
}

void helper_bw_probe_masked(CPUX86State *env, target_ulong address, void *mask, uint32_t size,
                            uint32_t element_size)
{
    for (unsigned at = 0; at < size; at += element_size) {
        if (is_chosen(mask, at, element_size)) {
            bw_probe(env, address + at, element_size, MMU_DATA_STORE, GETPC());
        }
    }
}
