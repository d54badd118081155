#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/mmu/walk.h"
#include "engine/passes/calls/peeking.h"

#define KNOWN_PAGES 16
/* Set in the space of a stack in user mode, so that no root is mistaken for a frame. */
#define IS_ROOT 1

static struct {
    uint64_t page, series;
    const uint8_t *host;
} known[KNOWN_PAGES];
static uint64_t series = 1;

void bw_peek_afresh(void)
{
    series++;
}

static const uint8_t *find_page(uint64_t page)
{
    BwRoot root = bw_current_root();
    uint64_t paddr;

    if (bw_translate_in(root, page, &paddr)) {
        return bw_map_host(paddr);
    }
    /* Under PTI, the kernel's root is in the frame below the user's. */
    if (page >> 63 && root.table & BW_PAGE_SIZE && (bw_env->hflags & HF_CPL_MASK) == 3) {
        root.table -= BW_PAGE_SIZE;
        return bw_translate_in(root, page, &paddr) ? bw_map_host(paddr) : NULL;
    }
    return NULL;
}

size_t bw_peek(uint64_t vaddr, void *to, size_t size)
{
    size_t done = 0;

    while (done < size) {
        uint64_t at = vaddr + done;
        size_t piece = MIN(size - done, BW_PAGE_SIZE - BW_IN_PAGE(at));
        unsigned index = (at >> BW_PAGE_BITS) % KNOWN_PAGES;

        if (known[index].series != series || known[index].page != BW_PAGE_OF(at)) {
            known[index].host = find_page(BW_PAGE_OF(at));
            known[index].page = BW_PAGE_OF(at);
            known[index].series = series;
        }
        if (!known[index].host) {
            break;
        }
        memcpy((uint8_t *)to + done, known[index].host + BW_IN_PAGE(at), piece);
        done += piece;
    }
    return done;
}

uint64_t bw_peek_number(uint64_t vaddr, size_t size)
{
    uint64_t number = 0;

    return bw_peek(vaddr, &number, size) == size ? number : 0;
}

uint64_t bw_space_of_context(const BwContext *context)
{
    uint64_t paddr;

    if (context->root) {
        return context->root | IS_ROOT;
    }
    return bw_translate(context->stack, &paddr) ? BW_PAGE_OF(paddr) : 0;
}

uint64_t bw_space_of_stack(uint64_t vaddr)
{
    BwContext context = bw_context();

    context.stack = vaddr;
    return bw_space_of_context(&context);
}
