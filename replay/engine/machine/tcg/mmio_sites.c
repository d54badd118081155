/*
 * Only a block's last instruction may reach MMIO. Any other is started again in a block of its own,
 * which costs more than most devices do. So those that do it often come to end their blocks.
 */
#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/tcg/mmio_sites_hooks.h"

#define SITE_BITS 12
/* About as many restarts as take the time of one translation. */
#define OFTEN 64

typedef struct Site {
    uint64_t offset;
    unsigned restarts;
} Site;

static Site sites[1 << SITE_BITS];
/* Every instruction is looked up when it is translated, and this stays in the cache of the host. */
static DECLARE_BITMAP(was_often, 1 << SITE_BITS);

static uint64_t offset_of(const TranslationBlock *block, uint64_t pc)
{
    return BW_PAGE_OF(tb_page_addr0(block)) | BW_IN_PAGE(pc);
}

static Site *site_for(uint64_t offset)
{
    return &sites[(offset ^ offset >> BW_PAGE_BITS) % ARRAY_SIZE(sites)];
}

void bw_on_mmio_in_block(TranslationBlock *block)
{
    uint64_t offset;
    Site *site;

    if (!bw_active || tb_page_addr0(block) == (tb_page_addr_t)-1) {
        return;
    }
    offset = offset_of(block, bw_linear(bw_env->eip));
    site = site_for(offset);
    if (site->offset != offset) {
        *site = (Site){offset, 0};
    }
    site->restarts = MIN(site->restarts + 1, OFTEN);
    if (site->restarts == OFTEN) {
        set_bit(site - sites, was_often);
        tb_phys_invalidate(block, -1);
    }
}

bool bw_often_reaches_mmio(const TranslationBlock *block, uint64_t pc)
{
    uint64_t offset = offset_of(block, pc);

    return test_bit(site_for(offset) - sites, was_often) && site_for(offset)->restarts == OFTEN &&
           site_for(offset)->offset == offset;
}
