#include "engine/qemu.h"

#include "engine/machine/screen/text_watch.h"

#define NO_MATCH 0
#define OUT_OF_SIGHT UINT32_MAX

struct BwTextWatch {
    BwOnSighting *report;
    void *opaque;
    const BwCard *card;
    BwTextLayout layout;
    /* The match that is not sure yet, the cell after it or NO_MATCH, and the last cell written. */
    BwSighting unsure;
    uint32_t unsure_end, written;
    bool has_code[256];
    size_t size;
    uint8_t text[];
};

BwTextWatch *bw_text_watch_new(const uint8_t *text, size_t size, BwOnSighting *report, void *opaque)
{
    BwTextWatch *watch = g_malloc0(sizeof(*watch) + size);

    watch->report = report;
    watch->opaque = opaque;
    watch->card = bw_card();
    watch->layout = bw_text_layout(watch->card);
    watch->size = size;
    memcpy(watch->text, text, size);
    for (size_t i = 0; i < size; i++) {
        watch->has_code[text[i] == '\n' ? ' ' : text[i]] = true;
    }
    return watch;
}

void bw_text_watch_free(BwTextWatch *watch)
{
    g_free(watch);
}

/* The codes 0 and 255 are blanks too. Past the end of video memory, nothing is. */
static uint8_t code_in(const BwTextWatch *watch, uint32_t cell)
{
    const uint8_t *planes = bw_card_planes(watch->card, cell);

    return !planes ? 0 : *planes == 0 || *planes == 0xff ? ' ' : *planes;
}

static uint32_t column_of(const BwTextWatch *watch, uint32_t cell)
{
    uint32_t pitch = watch->layout.pitch ?: watch->layout.columns;

    return (cell % pitch + pitch - watch->layout.start % pitch) % pitch;
}

static uint32_t after_blanks_in_row(const BwTextWatch *watch, uint32_t cell)
{
    while (column_of(watch, cell) && code_in(watch, cell) == ' ') {
        cell++;
    }
    return cell;
}

/* The cell after the match that starts at this one, or NO_MATCH. */
static uint32_t match_at(const BwTextWatch *watch, uint32_t cell)
{
    for (size_t i = 0; i < watch->size; i++) {
        if (watch->text[i] == '\n') {
            cell = after_blanks_in_row(watch, cell);
            if (column_of(watch, cell)) {
                return NO_MATCH;
            }
        } else if (code_in(watch, cell++) != watch->text[i]) {
            return NO_MATCH;
        } else if (watch->text[i] == ' ' && i && i + 1 < watch->size) {
            uint32_t after = after_blanks_in_row(watch, cell);

            /* A line that wraps has no blanks at the end of its row. */
            cell = column_of(watch, after) ? after : cell;
        }
    }
    return cell;
}

static uint32_t row_of(const BwTextWatch *watch, uint32_t cell)
{
    for (uint32_t row = 0; watch->layout.is_on && row < watch->layout.rows; row++) {
        if (cell - bw_first_cell_in(&watch->layout, row) < watch->layout.columns) {
            return row;
        }
    }
    return OUT_OF_SIGHT;
}

static bool stands_lower_too(const BwTextWatch *watch, uint32_t cell)
{
    for (uint32_t row = 0; row < watch->layout.rows; row++) {
        uint32_t other = bw_first_cell_in(&watch->layout, row) + column_of(watch, cell);

        if (other > cell && match_at(watch, other)) {
            return true;
        }
    }
    return false;
}

bool bw_text_watch_is_unsure(const BwTextWatch *watch)
{
    return watch->unsure_end != NO_MATCH;
}

void bw_text_watch_settle(BwTextWatch *watch)
{
    if (bw_text_watch_is_unsure(watch)) {
        watch->unsure_end = NO_MATCH;
        watch->report(&watch->unsure, watch->opaque);
    }
}

/* Whether the cell before this one, or the one after, rules out that it is in a match. */
static bool is_isolated(const BwTextWatch *watch, uint32_t cell, uint8_t code)
{
    uint8_t before = code_in(watch, cell - 1), after = code_in(watch, cell + 1);

    return (code != watch->text[0] && watch->text[0] != '\n' && !watch->has_code[before]) ||
           (code != watch->text[watch->size - 1] && watch->text[watch->size - 1] != '\n' &&
            !watch->has_code[after]);
}

static void look_around(BwTextWatch *watch, uint32_t cell, uint64_t time)
{
    uint32_t reach = watch->size - 1 + (watch->has_code[' '] ? watch->layout.columns : 0);
    uint8_t code = code_in(watch, cell);

    if (!watch->has_code[code] || is_isolated(watch, cell, code)) {
        return;
    }
    for (uint32_t first = cell - MIN(reach, cell); first <= cell; first++) {
        uint32_t end = match_at(watch, first), row;

        if (end > cell) {
            row = row_of(watch, first);
            watch->unsure = (BwSighting){stands_lower_too(watch, first) ? BW_TEXT_COPIED
                                         : row == OUT_OF_SIGHT          ? BW_TEXT_HIDDEN
                                                                        : BW_TEXT_PRINTED,
                                         time + 1, first, row};
            watch->unsure_end = end;
            return;
        }
    }
}

static void note_character(BwTextWatch *watch, const BwScreenChange *change)
{
    uint32_t cell = change->index;

    if (cell != watch->written + 1) {
        bw_text_watch_settle(watch);
    } else if (bw_text_watch_is_unsure(watch)) {
        watch->unsure_end = match_at(watch, watch->unsure.cell);
    }
    watch->written = cell;
    if (change->changed & 1 && !bw_text_watch_is_unsure(watch)) {
        look_around(watch, cell, change->time);
    }
    if (cell + 1 >= watch->unsure_end) {
        bw_text_watch_settle(watch);
    }
}

static void note_registers(BwTextWatch *watch, uint64_t time)
{
    BwTextLayout layout = bw_text_layout(watch->card);

    if (!memcmp(&layout, &watch->layout, sizeof(layout))) {
        return;
    }
    bw_text_watch_settle(watch);
    watch->layout = layout;
    for (uint32_t row = 0; layout.is_on && row < layout.rows; row++) {
        for (uint32_t column = 0; column < layout.columns; column++) {
            uint32_t cell = bw_first_cell_in(&layout, row) + column;

            if (match_at(watch, cell)) {
                watch->report(&(BwSighting){BW_TEXT_IN_VIEW, time + 1, cell, row}, watch->opaque);
            }
        }
    }
}

void bw_text_watch_note(BwTextWatch *watch, const BwScreenChange *change)
{
    if (!change->planes) {
        note_registers(watch, change->time);
    } else if (change->planes & 1 && watch->layout.rows) {
        note_character(watch, change);
    }
}
