#include "engine/qemu.h"

#include "system/reset.h"

#include "engine/record/devices/console.h"
#include "engine/record/devices/ending.h"
#include "engine/record/devices/screen_texts.h"
#include "engine/record/devices/terminal.h"
#include "engine/record/file/flight_recorder.h"
#include "engine/record/file/log.h"

/* The guest gets this long to print the rest of its panic. */
#define PANIC_OUTPUT_MS 1000

static BwTerminal *terminal;
static char **watched;
static unsigned watched_count;
static bool *has_come;
static QEMUTimer *panic_timer;
static void (*diverted)(uint8_t byte);

static bool has_role(unsigned text, const char *role)
{
    return g_str_has_prefix(watched[text], role);
}

static void on_panic_timer(void *opaque G_GNUC_UNUSED)
{
    bw_ending_request();
}

static void on_reset(void *opaque G_GNUC_UNUSED)
{
    for (unsigned i = 0; i < watched_count; i++) {
        has_come[i] &= !has_role(i, "note=");
    }
}

static void on_shown(unsigned text);

void bw_console_watch(char **words, unsigned count)
{
    bool starts_late = false;

    terminal = bw_terminal_new();
    watched = words;
    watched_count = count;
    has_come = g_new0(bool, count);
    for (unsigned i = 0; i < count; i++) {
        g_auto(GStrv) parts = g_strsplit(words[i], "=", 3);

        bw_screen_texts_watch(parts[1], i, on_shown);
        bw_terminal_watch(terminal, strchr(strchr(words[i], '=') + 1, '=') + 1);
        starts_late |= has_role(i, "from=");
    }
    qemu_register_reset(on_reset, NULL);
    if (!starts_late) {
        bw_log_begin();
    }
}

static void on_shown(unsigned text)
{
    if (has_come[text] || (has_role(text, "end=") && !bw_log_has_begun())) {
        return;
    }
    has_come[text] = true;
    if (has_role(text, "from=")) {
        bw_log_begin_after_step();
    } else if (has_role(text, "end=") && !panic_timer) {
        bw_flight_recorder_stop();
        panic_timer = timer_new_ms(QEMU_CLOCK_REALTIME, on_panic_timer, NULL);
        timer_mod(panic_timer, qemu_clock_get_ms(QEMU_CLOCK_REALTIME) + PANIC_OUTPUT_MS);
    }
}

void bw_console_divert(void (*sent)(uint8_t byte))
{
    diverted = sent;
}

void bw_console_sent(uint8_t byte)
{
    if (diverted) {
        return diverted(byte);
    }
    bw_terminal_feed(terminal, byte, on_shown);
}

void bw_console_report(GString *out)
{
    bw_screen_texts_settle();
    for (unsigned i = 0; i < watched_count; i++) {
        if (has_come[i]) {
            g_string_append_printf(out, " %u", i);
        }
    }
}
