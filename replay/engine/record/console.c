#include "engine/qemu.h"

#include "engine/record/console.h"
#include "engine/record/journal.h"
#include "engine/record/window.h"

typedef struct Awaited {
    const char *text;
    /* As many of the latest bytes as the text has. */
    GByteArray *latest;
} Awaited;

/* The guest gets this long to print the rest of its panic. */
#define AFTERMATH_MS 1000

static Awaited beginning, ending;
static QEMUTimer *aftermath;

/* True once, for the byte that completes the text. */
static bool completes(Awaited *awaited, uint8_t byte)
{
    size_t size;

    if (!awaited->latest) {
        return false;
    }
    size = strlen(awaited->text);
    if (g_byte_array_append(awaited->latest, &byte, 1)->len > size) {
        g_byte_array_remove_index(awaited->latest, 0);
    }
    if (awaited->latest->len < size || memcmp(awaited->latest->data, awaited->text, size)) {
        return false;
    }
    g_clear_pointer(&awaited->latest, g_byte_array_unref);
    return true;
}

void bw_console_begin_at(const char *text)
{
    if (*text) {
        beginning = (Awaited){text, g_byte_array_new()};
    } else {
        bw_journal_begin();
    }
}

static void end(void *opaque G_GNUC_UNUSED)
{
    qemu_system_shutdown_request(SHUTDOWN_CAUSE_HOST_QMP_QUIT);
}

void bw_console_end_at(const char *text)
{
    if (*text) {
        ending = (Awaited){text, g_byte_array_new()};
        aftermath = timer_new_ms(QEMU_CLOCK_REALTIME, end, NULL);
    }
}

void bw_console_sent(uint8_t byte)
{
    if (bw_journal_has_begun() && completes(&ending, byte)) {
        bw_window_stop();
        timer_mod(aftermath, qemu_clock_get_ms(QEMU_CLOCK_REALTIME) + AFTERMATH_MS);
    }
    if (completes(&beginning, byte)) {
        bw_journal_begin_after_step();
    }
}
