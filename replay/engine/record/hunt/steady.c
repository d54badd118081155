#include "engine/qemu.h"

#include "engine/record/hunt/hooks.h"
#include "engine/record/hunt/steady.h"

bool bw_is_hunting;
BwSteady bw_steady;

int64_t bw_steady_ns(void)
{
    return bw_steady.ns;
}

void bw_steady_random(void *buffer, size_t size)
{
    g_autoptr(GRand) generator = g_rand_new_with_seed_array((guint32 *)&bw_steady.random, 2);

    for (uint8_t *byte = buffer; size--;) {
        *byte++ = g_rand_int(generator);
    }
    bw_steady.random += 0x9e3779b97f4a7c15;
}
