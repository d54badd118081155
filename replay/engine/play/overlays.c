#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/ram.h"
#include "engine/play/overlays.h"

/* A change to a shared block duplicates it, and a duplicate of an overlay lists all blocks. */
#define PAGES_IN_BLOCK 128
/* In such a pause, the player can drop snapshots to make room. */
#define SAVES_BETWEEN_PAUSES 256

typedef struct Block {
    uint32_t references;
    BwCopy *copies[PAGES_IN_BLOCK];
} Block;

struct BwOverlay {
    /* Blocks with no copy are NULL, and so are all from `count` on. */
    size_t count;
    Block **blocks;
};

/* For each page of RAM, the copy that lives there. */
static BwCopy **residents;
static uint64_t saved_count;

void bw_overlays_init(void)
{
    residents = g_new0(BwCopy *, bw_ram_size() >> BW_PAGE_BITS);
}

static void free_saved(BwCopy *copy)
{
    saved_count -= copy->saved != NULL;
    g_clear_pointer(&copy->saved, g_free);
}

static void release_copy(BwCopy *copy)
{
    if (copy && !--copy->references) {
        if (residents[copy->page] == copy) {
            residents[copy->page] = NULL;
        }
        free_saved(copy);
        g_free(copy);
    }
}

static void release_block(Block *block)
{
    if (block && !--block->references) {
        for (unsigned i = 0; i < PAGES_IN_BLOCK; i++) {
            release_copy(block->copies[i]);
        }
        g_free(block);
    }
}

BwOverlay *bw_overlay_new(void)
{
    return g_new0(BwOverlay, 1);
}

BwOverlay *bw_overlay_duplicate(const BwOverlay *overlay)
{
    BwOverlay *twin = bw_overlay_new();

    *twin =
        (BwOverlay){overlay->count, g_memdup2(overlay->blocks, overlay->count * sizeof(Block *))};
    for (size_t i = 0; i < twin->count; i++) {
        if (twin->blocks[i]) {
            twin->blocks[i]->references++;
        }
    }
    return twin;
}

void bw_overlay_free(BwOverlay *overlay)
{
    for (size_t i = 0; i < overlay->count; i++) {
        release_block(overlay->blocks[i]);
    }
    g_free(overlay->blocks);
    g_free(overlay);
}

static Block *block_of(const BwOverlay *overlay, uint32_t page)
{
    return page / PAGES_IN_BLOCK < overlay->count ? overlay->blocks[page / PAGES_IN_BLOCK] : NULL;
}

BwCopy *bw_overlay_find(const BwOverlay *overlay, uint32_t page)
{
    const Block *block = block_of(overlay, page);

    return block ? block->copies[page % PAGES_IN_BLOCK] : NULL;
}

const BwCopy *bw_overlay_next(const BwOverlay *overlay, uint32_t page)
{
    for (; page / PAGES_IN_BLOCK < overlay->count; page++) {
        if (!block_of(overlay, page)) {
            page |= PAGES_IN_BLOCK - 1;
        } else if (bw_overlay_find(overlay, page)) {
            return bw_overlay_find(overlay, page);
        }
    }
    return NULL;
}

/* The page's block, which from now on no other overlay shares. */
static Block *own_block(BwOverlay *overlay, uint32_t page)
{
    Block *shared = block_of(overlay, page), *own;
    size_t index = page / PAGES_IN_BLOCK;

    if (shared && shared->references == 1) {
        return shared;
    }
    if (index >= overlay->count) {
        size_t count = pow2ceil(index + 1);

        overlay->blocks = g_renew(Block *, overlay->blocks, count);
        memset(overlay->blocks + overlay->count, 0, (count - overlay->count) * sizeof(Block *));
        overlay->count = count;
    }
    own = overlay->blocks[index] = g_new0(Block, 1);
    own->references = 1;
    for (unsigned i = 0; shared && i < PAGES_IN_BLOCK; i++) {
        if ((own->copies[i] = shared->copies[i])) {
            own->copies[i]->references++;
        }
    }
    release_block(shared);
    return own;
}

static BwCopy *add(BwOverlay *overlay, uint32_t page, int64_t content)
{
    BwCopy **place = &own_block(overlay, page)->copies[page % PAGES_IN_BLOCK];

    release_copy(*place);
    *place = g_new(BwCopy, 1);
    **place = (BwCopy){content, page, 1, NULL};
    return *place;
}

int64_t bw_overlay_add_from_ram(BwOverlay *overlay, uint32_t page)
{
    static int64_t last_content = -1;

    bw_copy_move_into_ram(add(overlay, page, --last_content));
    return last_content;
}

void bw_overlay_add_stored(BwOverlay *overlay, uint32_t page, int64_t content)
{
    add(overlay, page, content);
}

const uint8_t *bw_copy_bytes(const BwCopy *copy)
{
    g_assert(copy->saved || residents[copy->page] == copy);
    return copy->saved ?: bw_ram_host(copy->page * BW_PAGE_SIZE);
}

void bw_copy_move_into_ram(BwCopy *copy)
{
    g_assert(!residents[copy->page]);
    free_saved(copy);
    residents[copy->page] = copy;
}

static bool is_only_in(const BwCopy *copy, const BwOverlay *overlay)
{
    return copy->references == 1 && bw_overlay_find(overlay, copy->page) == copy &&
           block_of(overlay, copy->page)->references == 1;
}

void bw_overlays_vacate(uint32_t page, const BwOverlay *outdated)
{
    BwCopy *copy = residents[page];

    if (!copy) {
        return;
    }
    if (!outdated || !is_only_in(copy, outdated)) {
        copy->saved = g_memdup2(bw_copy_bytes(copy), BW_PAGE_SIZE);
        if (++saved_count % SAVES_BETWEEN_PAUSES == 0) {
            bw_request_attention();
        }
    }
    residents[page] = NULL;
}

bool bw_overlays_live_in(uint32_t page)
{
    return residents[page];
}

uint64_t bw_overlay_bytes(void)
{
    return saved_count * BW_PAGE_SIZE;
}
