#include "engine/qemu.h"

#include "exec/helper-head.h.inc"
#include "tcg/tcg-op.h"

#include "engine/machine/memory/jump_cache.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/tcg/access_probes.h"
#include "engine/record/hunt/probes.h"
#include "engine/record/hunt/sharing.h"

/* A bit that QEMU leaves free. Code stays translated both with probes and without. */
#define CF_LEARNS 0x00800000

static bool is_booting = true, is_learning;
/* The instructions that the boot has translated, and a site for each that has got a probe. */
static GHashTable *boot_code, *sites;

static TCGHelperInfo probe_info = {
    .func = bw_sharing_note_access,
    .name = "sharing_probe",
    .flags = TCG_CALL_NO_WG,
    .typemask =
        dh_typemask(i64, 1) | dh_typemask(i64, 2) | dh_typemask(ptr, 3) | dh_typemask(i64, 4),
};

/* Memory that held the boot's code may hold other code later, so the bytes count too. */
static gpointer identity_of(uint64_t code)
{
    uint32_t bytes = 0;

    memcpy(&bytes, bw_ram_host(code), MIN(sizeof(bytes), BW_PAGE_SIZE - BW_IN_PAGE(code)));
    return (gpointer)((uint32_t)(code ^ code >> 32) | (uint64_t)bytes << 32);
}

/* By its LOCK prefix, or as an XCHG. Other prefixes, such as REX, may stand before either. */
static bool is_atomic(uint32_t bytes)
{
    while ((bytes & 0xf0) == 0x40 || (uint8_t)bytes == 0x66 || (uint8_t)bytes == 0x67) {
        bytes >>= 8;
    }
    return (uint8_t)bytes == 0xf0 || (bytes & 0xfe) == 0x86;
}

static BwHuntSite *site_at(uint64_t code)
{
    gpointer identity = identity_of(code);
    BwHuntSite *site = g_hash_table_lookup(sites, identity);

    if (!site) {
        site = g_new0(BwHuntSite, 1);
        site->code = code;
        site->is_atomic = is_atomic((uint64_t)identity >> 32);
        site->is_new = !g_hash_table_contains(boot_code, identity);
        g_hash_table_insert(sites, identity, site);
    }
    return site;
}

static void add_probes(TranslationBlock *block)
{
    BwHuntAccess access = {0};
    TCGOp *op, *next;
    uint64_t code = 0;

    if ((!is_booting && !(tb_cflags(block) & CF_LEARNS)) || tb_page_addr0(block) >= bw_ram_size()) {
        return;
    }
    boot_code = boot_code ?: g_hash_table_new(NULL, NULL);
    bw_prepare_access_probes();
    QTAILQ_FOREACH_SAFE(op, &tcg_ctx->ops, link, next)
    {
        BwAccessOp found;

        if (op->opc == INDEX_op_insn_start) {
            code = BW_PAGE_OF(tb_page_addr0(block)) | BW_IN_PAGE(tcg_get_insn_start_param(op, 0));
            access.is_first_of_instruction = true;
        } else if (bw_find_access(op, &found)) {
            access.is_store = found.is_store;
            access.mmu_idx = get_mmuidx(found.oi);
            if (is_booting) {
                g_hash_table_add(boot_code, identity_of(code));
            } else {
                bw_probe_access(&found, 1, &probe_info, (uintptr_t)site_at(code), &access.bits);
            }
            access.is_first_of_instruction = false;
        }
    }
}

static uint32_t cflags_at(uint64_t pc G_GNUC_UNUSED)
{
    return is_learning ? CF_LEARNS : 0;
}

const BwProbes bw_hunt_probes = {.add = add_probes, .cflags = cflags_at};

void bw_hunt_probes_end_boot(void)
{
    is_booting = false;
    boot_code = boot_code ?: g_hash_table_new(NULL, NULL);
    sites = g_hash_table_new(NULL, NULL);
}

void bw_hunt_probes_turn(bool on)
{
    if (on != is_learning) {
        bw_jumps_forget();
    }
    is_learning = on;
}
