#include "engine/qemu.h"

#include "engine/debug/inspect.h"
#include "engine/machine/tcg/cpus.h"
#include "engine/play/pages.h"

static BwHash hash_and_free(GBytes *bytes)
{
    BwHash hash = bw_hash(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));

    g_bytes_unref(bytes);
    return hash;
}

BwHash bw_inspect_digest(void)
{
    BwHash parts[] = {hash_and_free(bw_cpus_save_states()), hash_and_free(bw_cpus_save_tlbs()),
                      bw_pages_digest()};

    return bw_hash(parts, sizeof(parts));
}
