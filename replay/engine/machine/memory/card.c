#include "engine/qemu.h"

#include "engine/machine/driver.h"
#include "engine/machine/memory/card.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/observer.h"

static uint64_t state_offset;
static BwCard *state;

static void need(uint64_t offset)
{
    if (bw_driver->need_page) {
        bw_driver->need_page(offset);
    }
}

bool bw_card_place(uint64_t offset)
{
    if (!offset || BW_IN_PAGE(offset) || offset >= bw_ram_size()) {
        return false;
    }
    state_offset = offset;
    state = (BwCard *)bw_ram_host(offset);
    return true;
}

uint64_t bw_card_offset(void)
{
    return state_offset;
}

const BwCard *bw_card(void)
{
    if (state) {
        need(state_offset);
    }
    return state;
}

void bw_card_change(size_t at, const void *bytes, size_t size)
{
    need(state_offset);
    bw_ram_will_change(state_offset);
    memcpy((uint8_t *)state + at, bytes, size);
    bw_ram_changed(state_offset + at, size);
}

bool bw_card_holds(uint64_t offset, uint64_t size)
{
    const BwCard *card = bw_card();

    return card && card->memory_size && offset + size > card->memory &&
           offset < card->memory + card->memory_size;
}

uint8_t *bw_card_planes(const BwCard *card, uint64_t index)
{
    uint64_t offset = card->memory + 4 * index;

    if (4 * index >= card->memory_size || offset % 4 || offset >= bw_ram_size()) {
        return NULL;
    }
    need(offset);
    return bw_ram_host(offset);
}

void bw_card_announce(const BwScreenChange *change)
{
    if (bw_driver->screen_changed) {
        bw_driver->screen_changed(change);
    }
    BW_NOTIFY(screen_changed, change);
}

bool bw_card_took_dma(const BwEvent *event)
{
    return event->kind == BW_DMA && event->size == 4 && event->address % 4 == 0 &&
           bw_card_holds(event->address, event->size) && state->flags & BW_CARD_IS_VGA;
}

void bw_card_announce_dma(const BwEvent *event)
{
    if (bw_card_took_dma(event)) {
        bw_card_announce(
            &(BwScreenChange){event->time, 0xf, 0xf, (event->address - state->memory) / 4});
    }
}
