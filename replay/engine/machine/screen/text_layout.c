#include "engine/qemu.h"

#include "hw/display/vga_regs.h"

#include "engine/machine/screen/text_layout.h"

#define HALVES_THE_CLOCK 0x08
/* QEMU's card takes this vertical total for the CGA's mode with 100 rows. */
#define CGA_ROWS 100

BwTextLayout bw_text_layout(const BwCard *card)
{
    const uint8_t *crtc = card->crtc, clocking = card->sequencer[VGA_SEQ_CLOCK_MODE];
    unsigned last_line = crtc[VGA_CRTC_V_DISP_END] | extract8(crtc[VGA_CRTC_OVERFLOW], 1, 1) << 8 |
                         extract8(crtc[VGA_CRTC_OVERFLOW], 6, 1) << 9;
    BwTextLayout layout = {
        .columns = crtc[VGA_CRTC_H_DISP] + 1,
        .cell_width = clocking & HALVES_THE_CLOCK          ? 16
                      : clocking & VGA_SR01_CHAR_CLK_8DOTS ? 8
                                                           : 9,
        .cell_height = (crtc[VGA_CRTC_MAX_SCAN] & 0x1f) + 1,
        .start = card->start / 4,
        .pitch = card->pitch / 4,
        .is_on = !!(card->flags & BW_CARD_IS_ON),
    };

    layout.rows =
        crtc[VGA_CRTC_V_TOTAL] == CGA_ROWS ? CGA_ROWS : (last_line + 1) / layout.cell_height;
    layout.split_row = DIV_ROUND_UP(card->split_line, layout.cell_height) ?: UINT32_MAX;
    if (!(card->flags & BW_CARD_IS_VGA) || card->graphics[VGA_GFX_MISC] & VGA_GR06_GRAPHICS_MODE ||
        layout.columns * layout.rows <= 1 || layout.columns * layout.rows > BW_MOST_TEXT_CELLS) {
        return (BwTextLayout){0};
    }
    return layout;
}
