#include "engine/qemu.h"

#include "engine/machine/screen/text_watch.h"
#include "engine/record/devices/screen_texts.h"

/* A guest that has left the screen alone for so long is not in the middle of a line. */
#define SETTLING_MS 200

typedef struct Watched {
    BwTextWatch *watch;
    unsigned text;
    void (*on_shown)(unsigned text);
    /* The cells at which it has been written out of sight. */
    GHashTable *hidden;
} Watched;

static GSList *all;
static QEMUTimer *settling;

static void on_sighting(const BwSighting *sighting, void *opaque)
{
    const Watched *watched = opaque;
    void *cell = GUINT_TO_POINTER(sighting->cell);
    bool was_hidden = g_hash_table_remove(watched->hidden, cell);

    if (sighting->kind == BW_TEXT_HIDDEN) {
        g_hash_table_add(watched->hidden, cell);
    } else if (sighting->kind == BW_TEXT_PRINTED ||
               (sighting->kind == BW_TEXT_IN_VIEW && was_hidden)) {
        watched->on_shown(watched->text);
    }
}

static void on_settled(void *opaque G_GNUC_UNUSED)
{
    bw_screen_texts_settle();
}

void bw_screen_texts_watch(const char *cells, unsigned text, void (*on_shown)(unsigned text))
{
    size_t size = strlen(cells) / 2;
    g_autofree uint8_t *bytes = g_malloc(size);
    Watched *watched;

    if (!size || size > BW_MOST_TEXT_CELLS || !bw_card()) {
        return;
    }
    for (size_t i = 0; i < size; i++) {
        bytes[i] = g_ascii_xdigit_value(cells[2 * i]) << 4 | g_ascii_xdigit_value(cells[2 * i + 1]);
    }
    watched = g_new(Watched, 1);
    *watched = (Watched){bw_text_watch_new(bytes, size, on_sighting, watched), text, on_shown,
                         g_hash_table_new(NULL, NULL)};
    all = g_slist_append(all, watched);
    settling = settling ?: timer_new_ms(QEMU_CLOCK_VIRTUAL, on_settled, NULL);
}

void bw_screen_texts_note(const BwScreenChange *change)
{
    for (const GSList *one = all; one; one = one->next) {
        BwTextWatch *watch = ((Watched *)one->data)->watch;

        bw_text_watch_note(watch, change);
        if (change->planes && bw_text_watch_is_unsure(watch)) {
            timer_mod(settling, qemu_clock_get_ms(QEMU_CLOCK_VIRTUAL) + SETTLING_MS);
        }
    }
}

void bw_screen_texts_settle(void)
{
    for (const GSList *one = all; one; one = one->next) {
        bw_text_watch_settle(((Watched *)one->data)->watch);
    }
}
