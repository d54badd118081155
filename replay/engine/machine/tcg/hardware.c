#include "engine/qemu.h"

#include "exec/helper-proto.h"

#include "engine/machine/clock.h"
#include "engine/machine/tcg/hardware.h"

static uint64_t approximate_rip;

void bw_hardware_init(uint32_t mxcsr_mask)
{
    bw_scrambles_flags = getenv("BACKWALK_SCRAMBLE_FLAGS");
    bw_mxcsr_mask = mxcsr_mask;
    /* TCG lets CR4 enable XSAVE only if some extension of it is there. This bit names none. */
    if (bw_env->features[FEAT_1_ECX] & CPUID_EXT_XSAVE) {
        bw_env->features[FEAT_XSAVE] |= 1u << 31;
    }
}

void helper_bw_approximate(CPUX86State *env G_GNUC_UNUSED)
{
    approximate_rip = bw_position(GETPC()).rip;
}

uint64_t bw_take_approximate_rip(void)
{
    uint64_t rip = approximate_rip;

    approximate_rip = 0;
    return rip;
}
