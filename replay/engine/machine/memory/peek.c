#include "engine/qemu.h"

#include "engine/machine/driver.h"
#include "engine/machine/memory/card.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/peek.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/vga_window.h"

bool bw_peek_physical(uint64_t paddr, size_t size, GByteArray *out)
{
    const uint8_t *host = bw_map_content(paddr);

    if (paddr - BW_BY_OFFSET < bw_ram_size() && bw_driver->need_page) {
        bw_driver->need_page(paddr - BW_BY_OFFSET);
        host = bw_ram_host(paddr - BW_BY_OFFSET);
    }
    if (host) {
        g_byte_array_append(out, host, size);
        return true;
    }
    for (int byte; size && (byte = bw_vga_peek(paddr)) >= 0; paddr++, size--) {
        g_byte_array_append(out, &(uint8_t){byte}, 1);
    }
    return !size;
}

static BwVideoPlace video_place(uint64_t paddr)
{
    BwVgaPlace in_window = bw_vga_place(paddr);
    uint64_t first = BW_BY_OFFSET + in_window.offset;

    if (in_window.planes) {
        return (BwVideoPlace){first + in_window.read_plane, first + ctz32(in_window.planes),
                              ctpop8(in_window.planes)};
    }
    if (bw_map_find(paddr) && bw_card_holds(bw_map_offset(paddr), 1)) {
        first = BW_BY_OFFSET + bw_map_offset(paddr);
        return (BwVideoPlace){first, first, 1};
    }
    return (BwVideoPlace){0};
}

void bw_list_video_places(uint64_t paddr, uint64_t size, GByteArray *out)
{
    for (BwVideoPlace place; size-- && (place = video_place(paddr++)).size;) {
        g_byte_array_append(out, (const uint8_t *)&place, sizeof(place));
    }
}
