#include "engine/qemu.h"

#include "engine/record/devices/terminal.h"

#define WIDTH 4096
#define MOST_BLANKS 256
#define MOST_PARAMETER_BYTES 32
#define TAB 8
#define ESC 0x1b
/* A byte that is no UTF-8 becomes this plus its value, as in Python. */
#define RAW_BYTE 0xdc00

typedef enum { TEXT, ESCAPE, ESCAPE_ARGUMENT, COMMAND, STRING } State;

typedef struct Watched {
    GArray *cells;
    /* No match is longer. */
    int reach;
    /* Whether the text has a cell with this lowest byte. */
    bool has[256];
} Watched;

struct BwTerminal {
    /* Of gunichar: the cursor's line, and as much before it as a match can reach. */
    GArray *cells;
    int line_start, margin, column, saved_column, row;
    State state;
    /* The parameters of a command, or the bytes of an unfinished character. */
    GString *pending;
    GArray *watched;
    int longest_reach;
    void (*on_shown)(unsigned text);
};

#define CELL(array, index) g_array_index(array, gunichar, index)
#define LENGTH(terminal) ((int)(terminal)->cells->len)

BwTerminal *bw_terminal_new(void)
{
    BwTerminal *t = g_new0(BwTerminal, 1);

    t->cells = g_array_new(false, false, sizeof(gunichar));
    t->watched = g_array_new(false, false, sizeof(Watched));
    t->pending = g_string_new("");
    return t;
}

void bw_terminal_free(BwTerminal *t)
{
    for (unsigned i = 0; i < t->watched->len; i++) {
        g_array_unref(g_array_index(t->watched, Watched, i).cells);
    }
    g_array_unref(t->watched);
    g_array_unref(t->cells);
    g_string_free(t->pending, true);
    g_free(t);
}

void bw_terminal_watch(BwTerminal *t, const char *text)
{
    Watched watched = {.cells = g_array_new(false, false, sizeof(gunichar))};

    while (*text) {
        gunichar cell = g_utf8_get_char_validated(text, -1);
        bool valid = g_unichar_validate(cell);

        cell = valid ? cell : RAW_BYTE + (gunichar)(uint8_t)*text;
        text = valid ? g_utf8_next_char(text) : text + 1;
        g_array_append_val(watched.cells, cell);
        watched.has[(uint8_t)cell] = true;
        watched.reach += cell == ' ' ? MOST_BLANKS : 1;
    }
    t->longest_reach = MAX(t->longest_reach, watched.reach);
    g_array_append_val(t->watched, watched);
}

/* Returns where the match that starts here ends, or -1. */
static int match_at(const BwTerminal *t, const GArray *text, int at)
{
    for (unsigned i = 0; i < text->len; i++) {
        int most = CELL(text, i) == ' ' && i && i + 1 < text->len ? MOST_BLANKS : 1, start = at;

        while (at < LENGTH(t) && at - start < most && CELL(t->cells, at) == CELL(text, i)) {
            at++;
        }
        if (at == start) {
            return -1;
        }
    }
    return at;
}

/* A match that covers the cell at `start` has only the text's own cells, up to and with that one.
 */
static int earliest_match(const BwTerminal *t, const Watched *watched, int start)
{
    int at = start, limit = MAX(0, start - watched->reach);

    if (start < LENGTH(t) && watched->has[(uint8_t)CELL(t->cells, start)]) {
        while (at > limit && watched->has[(uint8_t)CELL(t->cells, at - 1)]) {
            at--;
        }
    }
    return at;
}

static void look_around(BwTerminal *t, int start, int end)
{
    for (unsigned i = 0; i < t->watched->len; i++) {
        const Watched *watched = &g_array_index(t->watched, Watched, i);

        for (int at = earliest_match(t, watched, start); at < end; at++) {
            if (match_at(t, watched->cells, at) > start) {
                t->on_shown(i);
                break;
            }
        }
    }
}

/* Puts `count` of this cell in the place of those from `start` to `end`. */
static void replace(BwTerminal *t, int start, int end, gunichar cell, int count)
{
    int kept = LENGTH(t) - end;

    g_array_set_size(t->cells, MAX(LENGTH(t), start + count + kept));
    if (kept) {
        memmove(&CELL(t->cells, start + count), &CELL(t->cells, end), kept * sizeof(cell));
    }
    for (int i = 0; i < count; i++) {
        CELL(t->cells, start + i) = cell;
    }
    g_array_set_size(t->cells, start + count + kept);
    if (count || start < end) {
        look_around(t, start, start + count);
    }
}

static void move_margin_to_end(BwTerminal *t)
{
    int unreachable = MAX(0, LENGTH(t) - t->longest_reach);

    g_array_remove_range(t->cells, 0, unreachable);
    t->margin = LENGTH(t);
    /* This only says whether the line is empty. */
    t->line_start = -1;
}

static void print(BwTerminal *t, gunichar cell)
{
    int cursor;

    if (t->column == WIDTH) {
        move_margin_to_end(t);
        t->column = 0;
    }
    cursor = t->margin + t->column++;
    if (cursor > LENGTH(t)) {
        replace(t, LENGTH(t), LENGTH(t), ' ', cursor - LENGTH(t));
    }
    replace(t, cursor, MIN(cursor + 1, LENGTH(t)), cell, 1);
}

static void move_to(BwTerminal *t, int column)
{
    t->column = CLAMP(column, 0, WIDTH - 1);
}

static void end_line(BwTerminal *t)
{
    replace(t, LENGTH(t), LENGTH(t), '\n', 1);
    move_margin_to_end(t);
    t->line_start = t->margin;
}

static void leave_row(BwTerminal *t, int row)
{
    if (LENGTH(t) > t->line_start && !(row && row == t->row)) {
        end_line(t);
    }
    t->row = row;
}

static void control(BwTerminal *t, uint8_t byte)
{
    if (byte == '\n' || byte == '\v' || byte == '\f') {
        end_line(t);
        t->column = 0;
        t->row = t->row ? MIN(t->row, WIDTH) + 1 : 0;
    } else if (byte == '\r') {
        t->column = 0;
    } else if (byte == '\b') {
        move_to(t, t->column - 1);
    } else if (byte == '\t') {
        move_to(t, t->column / TAB * TAB + TAB);
    } else if (byte == ESC) {
        t->state = ESCAPE;
    }
}

static void escape(BwTerminal *t, uint8_t byte)
{
    if (byte == '[') {
        t->state = COMMAND;
    } else if (strchr("]PX^_", byte)) {
        t->state = STRING;
    } else if (byte == 'E') {
        control(t, '\n');
    } else if (byte == '7') {
        t->saved_column = t->column;
    } else if (byte == '8') {
        move_to(t, t->saved_column);
    } else if (strchr("DMc", byte)) {
        leave_row(t, 0);
        t->column = byte == 'c' ? 0 : t->column;
    }
}

static void erase(BwTerminal *t, uint8_t byte, int first)
{
    int cursor = MIN(t->margin + t->column, LENGTH(t));
    int count = first ?: 1, within = MIN(count, LENGTH(t) - cursor);

    if (byte == 'X' || byte == 'P') {
        replace(t, cursor, cursor + within, ' ', byte == 'X' ? within : 0);
    } else if (byte == '@') {
        replace(t, cursor, cursor, ' ', within ? MIN(count, t->margin + WIDTH - LENGTH(t)) : 0);
    } else if (first == 1) {
        replace(t, t->margin, cursor + within, ' ', cursor + within - t->margin);
    } else if (first <= 2) {
        replace(t, first ? t->margin : cursor, LENGTH(t), ' ', 0);
    }
}

static int parameter(const char *digits)
{
    uint64_t number = g_ascii_strtoull(digits, NULL, 10);

    return MIN(number, WIDTH);
}

static void command(BwTerminal *t, uint8_t byte, const char *parameters)
{
    const char *second = strchr(parameters, ';');
    int first = parameter(parameters), count = first ?: 1;

    if (byte == 'C' || byte == 'D') {
        move_to(t, t->column + (byte == 'C' ? count : -count));
    } else if (byte == 'G') {
        move_to(t, count - 1);
    } else if (byte == 'H' || byte == 'f') {
        leave_row(t, count);
        move_to(t, second ? parameter(second + 1) - 1 : 0);
    } else if (byte == 'd') {
        leave_row(t, count);
    } else if (strchr("ABEF", byte) || (byte == 'J' && first)) {
        leave_row(t, 0);
        t->column = byte == 'E' || byte == 'F' ? 0 : t->column;
    } else if (byte == 's' || byte == 'u') {
        escape(t, byte == 's' ? '7' : '8');
    } else if (strchr("JKXP@", byte)) {
        erase(t, byte, first);
    }
}

/* Returns whether the byte belongs to the escape sequence that has begun. */
static bool continue_sequence(BwTerminal *t, uint8_t byte)
{
    State state = t->state;
    GString *parameters = t->pending;
    bool is_graphic = byte >= ' ' && byte <= '~';

    if (state == STRING && byte != '\a' && byte != ESC && byte != '\n') {
        return true;
    }
    if (state == COMMAND && is_graphic && byte < '@') {
        if (parameters->len <= MOST_PARAMETER_BYTES) {
            g_string_append_c(parameters, byte);
        }
        return true;
    }
    t->state = is_graphic && byte < '0' ? ESCAPE_ARGUMENT : TEXT;
    if (is_graphic && state == ESCAPE) {
        escape(t, byte);
    } else if (is_graphic && state == COMMAND && parameters->len <= MOST_PARAMETER_BYTES &&
               strspn(parameters->str, "0123456789;") == parameters->len) {
        command(t, byte, parameters->str);
    }
    g_string_truncate(parameters, 0);
    return is_graphic;
}

/* Prints what is pending: a whole character, or else bytes that are no UTF-8. */
static void print_pending(BwTerminal *t)
{
    gunichar cell = g_utf8_get_char_validated(t->pending->str, t->pending->len);

    if (g_unichar_validate(cell)) {
        print(t, cell);
    } else {
        for (size_t i = 0; i < t->pending->len; i++) {
            print(t, RAW_BYTE + (uint8_t)t->pending->str[i]);
        }
    }
    g_string_truncate(t->pending, 0);
}

void bw_terminal_feed(BwTerminal *t, uint8_t byte, void (*on_shown)(unsigned text))
{
    t->on_shown = on_shown;
    if (t->state != TEXT && continue_sequence(t, byte)) {
        return;
    }
    if (t->pending->len && (byte & 0xc0) != 0x80) {
        print_pending(t);
    }
    if (byte < ' ' || byte == 0x7f) {
        control(t, byte);
        return;
    }
    g_string_append_c(t->pending, byte);
    if (t->pending->str + t->pending->len == g_utf8_next_char(t->pending->str)) {
        print_pending(t);
    }
}
