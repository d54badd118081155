#include "engine/qemu.h"

#include "hw/display/vga_regs.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/card.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/screen/text_layout.h"
#include "engine/passes/screen/picture.h"
#include "engine/play/file/failure.h"
#include "engine/play/pages.h"

#define MOST_PIXELS (1 << 26)
/* The VGA's own modes wrap around at the end of IBM's memory. */
#define IBM_MEMORY_SIZE (256 * KiB)
#define GLYPH_SIZE 32
#define FONT_SIZE (256 * GLYPH_SIZE)
#define FONT_PLANE 2

/* Bits of the sequencer's clocking mode, the attribute controller's mode and the CRTC's registers.
 */
#define HALVES_THE_CLOCK 0x08
#define EXTENDS_BOX_DRAWING 0x04
#define PANS_ONLY_ABOVE_SPLIT 0x20
#define PAGES_SIXTEEN_COLOURS 0x80
#define HIDES_CURSOR 0x20
#define DOUBLES_LINES 0x80

typedef struct Colour {
    uint8_t red, green, blue;
} Colour;

/* The colour at `x` in the line that starts at this byte of video memory. */
typedef Colour Shader(uint64_t line, uint32_t x, unsigned panning);

static const BwCard *card;
/* Whether direct colour is shown as it lies in memory, past the VGA's circuits. */
static bool is_plain;
static uint64_t loaded_page;

static uint8_t byte_at(uint64_t at)
{
    static const uint8_t *loaded;
    uint64_t offset = card->memory + (at < card->memory_size ? at : at % card->memory_size);

    if (offset >= bw_ram_size()) {
        return 0;
    }
    if (BW_PAGE_OF(offset) != loaded_page) {
        bw_pages_need(offset);
        loaded_page = BW_PAGE_OF(offset);
        loaded = bw_ram_host(loaded_page);
    }
    return loaded[BW_IN_PAGE(offset)];
}

static uint8_t from_six_bits(uint8_t level)
{
    return level << 2 | (level & 1) * 3;
}

static Colour narrow_colour(const uint8_t levels[3])
{
    return (Colour){from_six_bits(levels[0]), from_six_bits(levels[1]), from_six_bits(levels[2])};
}

static Colour one_of_256(uint8_t number)
{
    const uint8_t *levels = card->dac[number];

    return card->flags & BW_CARD_WIDE_DAC ? (Colour){levels[0], levels[1], levels[2]}
                                          : narrow_colour(levels);
}

static Colour one_of_16(unsigned number)
{
    uint8_t own_bits = card->attribute[VGA_ATC_MODE] & PAGES_SIXTEEN_COLOURS ? 0x0f : 0x3f;
    uint8_t page = card->attribute[VGA_ATC_COLOR_PAGE] << 4;

    return narrow_colour(card->dac[(page & ~own_bits) | (card->attribute[number] & own_bits)]);
}

static uint8_t in_plane(uint64_t line, uint32_t x, unsigned plane)
{
    return card->attribute[VGA_ATC_PLANE_ENABLE] >> plane & 1
               ? byte_at((line + x / 8 * 4) % IBM_MEMORY_SIZE + plane)
               : 0;
}

static Colour shade_planar(uint64_t line, uint32_t x, unsigned panning)
{
    unsigned number = 0;

    x += panning;
    for (unsigned plane = 0; plane < 4; plane++) {
        number |= (in_plane(line, x, plane) >> (7 - x % 8) & 1) << plane;
    }
    return one_of_16(number);
}

static Colour shade_cga(uint64_t line, uint32_t x, unsigned panning)
{
    unsigned plane = (x += panning) / 4 % 2, shift = 6 - x % 4 * 2;

    return one_of_16((in_plane(line, x, plane) >> shift & 3) |
                     (in_plane(line, x, plane + 2) >> shift & 3) << 2);
}

/* Mode 13h and mode X. QEMU pans them four times as far, except in a line that wraps around. */
static Colour shade_wide_pixels(uint64_t line, uint32_t x, unsigned panning)
{
    unsigned skipped = panning / 2 * (line + card->width / 8 * 4 < IBM_MEMORY_SIZE ? 4 : 1);

    return one_of_256(byte_at((line + skipped + x / 2) % IBM_MEMORY_SIZE));
}

static Colour shade_indexed(uint64_t line, uint32_t x, unsigned panning)
{
    return one_of_256(byte_at(line + panning / 2 + x));
}

static uint8_t level_in(uint32_t pixel, unsigned shift, unsigned bits)
{
    uint8_t level = extract32(pixel, shift, bits) << (8 - bits);

    return is_plain ? level | level >> bits : level;
}

static Colour shade_direct(uint64_t line, uint32_t x, unsigned panning G_GNUC_UNUSED)
{
    unsigned size = DIV_ROUND_UP(card->depth, 8), bits = size == 2 ? 5 : 8;
    unsigned green_bits = bits + (card->depth == 16);
    uint32_t pixel = 0;
    uint8_t low, high;

    for (unsigned i = 0; i < size; i++) {
        unsigned place = card->flags & BW_CARD_BIG_ENDIAN ? size - 1 - i : i;

        pixel |= (uint32_t)byte_at(line + (uint64_t)x * size + i) << 8 * place;
    }
    low = level_in(pixel, 0, bits);
    high = level_in(pixel, bits + green_bits, bits);
    return card->flags & BW_CARD_RED_FIRST ? (Colour){low, level_in(pixel, bits, green_bits), high}
                                           : (Colour){high, level_in(pixel, bits, green_bits), low};
}

static bool is_direct(void)
{
    return card->depth == 15 || card->depth == 16 || card->depth == 24 || card->depth == 32;
}

static Shader *vga_shader(void)
{
    switch (card->graphics[VGA_GFX_MODE] >> 5 & 3) {
    case 0:
        return shade_planar;
    case 1:
        return shade_cga;
    default:
        return is_direct() ? shade_direct : card->depth == 8 ? shade_indexed : shade_wide_pixels;
    }
}

static bool shows_memory_plainly(void)
{
    uint64_t end = card->start + (uint64_t)card->pitch * (card->height - 1) +
                   (uint64_t)card->width * DIV_ROUND_UP(card->depth, 8);

    return is_direct() && !(card->flags & BW_CARD_COUNTS_ROWS) && end <= card->memory_size &&
           !(card->flags & BW_CARD_BIG_ENDIAN && card->depth <= 16);
}

static Colour *begin_picture(BwPicture picture, GByteArray *out)
{
    size_t before_pixels = sizeof(picture) + picture.columns * picture.rows;

    if (picture.width > MOST_PIXELS || picture.width * picture.height > MOST_PIXELS) {
        bw_fail(BW_REFUSED, bw_now(), "the screen has more than %u pixels", MOST_PIXELS);
    }
    g_byte_array_set_size(out, before_pixels + picture.width * picture.height * sizeof(Colour));
    memcpy(out->data, &picture, sizeof(picture));
    return (Colour *)(out->data + before_pixels);
}

/* For the CGA's sake, the low bits of the row's number can take the place of two address bits. */
static uint64_t interleaved(uint64_t line, uint32_t row)
{
    uint8_t mode = card->crtc[VGA_CRTC_MODE];

    line = mode & 1 ? line : deposit64(line, mode & VGA_CR17_WORD_BYTE ? 15 : 14, 1, row);
    return mode & 2 ? line : deposit64(line, 15, 1, row >> 1);
}

static void scan_out(Colour *pixel, uint32_t width, Shader *shade)
{
    uint8_t scanning = card->crtc[VGA_CRTC_MAX_SCAN], banks = ~card->crtc[VGA_CRTC_MODE] & 3;
    unsigned lines_in_row = (banks & 1 ? 1 : (scanning & 0x1f) + 1) << !!(scanning & DOUBLES_LINES);
    unsigned panning = card->panning & 7, stretch = width / card->width;
    uint64_t line = card->start;

    for (uint32_t y = 0; y < card->height; y++) {
        uint32_t row = y / lines_in_row;

        for (uint32_t x = 0; x < width; x++) {
            *pixel++ = shade(interleaved(line, row), x / stretch, panning);
        }
        if ((y + 1) % lines_in_row == 0 && (row & banks) == banks) {
            line += card->pitch;
        }
        if (y == card->split_line) {
            line = 0;
            panning = card->attribute[VGA_ATC_MODE] & PANS_ONLY_ABOVE_SPLIT ? 0 : panning;
        }
    }
}

/* Each of its pixels has a bit in two planes: it is clear, inverts, or has one of two colours. */
static void draw_pointer(Colour *pixels, uint32_t width)
{
    unsigned size = MIN(card->pointer_size, 64);
    unsigned pitch = size == 64 ? 16 : 4, second_plane = size == 64 ? 8 : 128;

    for (uint64_t y = 0; y < size && card->pointer_y + y < card->height; y++) {
        for (uint64_t x = 0; x < size && card->pointer_x + x < width; x++) {
            Colour *pixel = &pixels[(card->pointer_y + y) * width + card->pointer_x + x];
            uint64_t at = card->pointer_image + y * pitch + x / 8;
            bool first = byte_at(at) << x % 8 & 0x80;

            if (byte_at(at + second_plane) << x % 8 & 0x80) {
                *pixel = narrow_colour(card->pointer_colours[first]);
            } else if (first) {
                *pixel = (Colour){~pixel->red, ~pixel->green, ~pixel->blue};
            }
        }
    }
}

static void draw_graphics(GByteArray *out)
{
    Shader *shade = card->flags & BW_CARD_IS_VGA ? vga_shader() : shade_direct;
    bool is_stretched = (shade == shade_planar || shade == shade_cga) &&
                        card->sequencer[VGA_SEQ_CLOCK_MODE] & HALVES_THE_CLOCK;
    uint64_t width = (uint64_t)card->width << is_stretched;
    Colour *pixels = begin_picture((BwPicture){width, card->height, 0, 0}, out);

    is_plain = shows_memory_plainly();
    if (!is_plain) {
        scan_out(pixels, width, shade);
        return draw_pointer(pixels, width);
    }
    for (uint64_t y = 0; y < card->height; y++) {
        for (uint32_t x = 0; x < width; x++) {
            *pixels++ = shade_direct(card->start + y * card->pitch, x, 0);
        }
    }
}

/* Bit 3 of a cell's attribute chooses between two fonts. */
static uint64_t glyph_of(uint8_t code, uint8_t attribute)
{
    uint8_t fonts = card->sequencer[VGA_SEQ_CHARACTER_MAP];
    unsigned which = attribute >> 3 & 1;
    unsigned font = extract8(fonts, 2 * which, 2) << 1 | extract8(fonts, 4 + which, 1);

    return font * FONT_SIZE + code * GLYPH_SIZE;
}

static bool is_under_cursor(uint32_t cell, unsigned line)
{
    const uint8_t *crtc = card->crtc;

    return cell == (uint32_t)(crtc[VGA_CRTC_CURSOR_HI] << 8 | crtc[VGA_CRTC_CURSOR_LO]) &&
           !(crtc[VGA_CRTC_CURSOR_START] & HIDES_CURSOR) &&
           line >= (crtc[VGA_CRTC_CURSOR_START] & 0x1fu) &&
           line <= (crtc[VGA_CRTC_CURSOR_END] & 0x1fu);
}

static void draw_cell(const BwTextLayout *layout, uint32_t cell, Colour *corner)
{
    uint8_t code = byte_at(4ull * cell), attribute = byte_at(4ull * cell + 1);
    Colour colours[] = {one_of_16(attribute >> 4), one_of_16(attribute & 0xf)};
    bool is_extended =
        code >= 0xb0 && code <= 0xdf && card->attribute[VGA_ATC_MODE] & EXTENDS_BOX_DRAWING;

    for (unsigned y = 0; y < layout->cell_height; y++) {
        unsigned bits = byte_at(4 * (glyph_of(code, attribute) + y) + FONT_PLANE);

        bits = is_under_cursor(cell, y) ? 0x1ff : bits << 1 | (bits & is_extended);
        for (unsigned x = 0; x < layout->cell_width; x++) {
            corner[x] = colours[bits >> (8 - (layout->cell_width == 16 ? x / 2 : x)) & 1];
        }
        corner += layout->columns * layout->cell_width;
    }
}

static void draw_text(const BwTextLayout *layout, GByteArray *out)
{
    uint32_t width = layout->columns * layout->cell_width;
    Colour *pixels = begin_picture(
        (BwPicture){width, layout->rows * layout->cell_height, layout->columns, layout->rows}, out);
    uint8_t *code = out->data + sizeof(BwPicture);

    for (uint32_t row = 0; row < layout->rows; row++) {
        for (uint32_t column = 0; column < layout->columns; column++) {
            uint32_t cell = bw_first_cell_in(layout, row) + column;

            *code++ = byte_at(4ull * cell);
            draw_cell(layout, cell,
                      &pixels[row * layout->cell_height * width + column * layout->cell_width]);
        }
    }
}

void bw_draw_screen(GByteArray *out)
{
    BwTextLayout layout;
    bool shows_graphics;

    if (!(card = bw_card())) {
        bw_fail(BW_REFUSED, bw_now(), "the recording has no screen");
    }
    loaded_page = UINT64_MAX;
    layout = bw_text_layout(card);
    shows_graphics = card->flags & BW_CARD_IS_VGA
                         ? card->graphics[VGA_GFX_MISC] & VGA_GR06_GRAPHICS_MODE
                         : is_direct();
    if (!(card->flags & BW_CARD_IS_ON) || !card->memory_size ||
        !(layout.rows || (shows_graphics && card->width && card->height))) {
        begin_picture((BwPicture){0}, out);
    } else if (layout.rows) {
        draw_text(&layout, out);
    } else {
        draw_graphics(out);
    }
}
