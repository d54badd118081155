#include "engine/qemu.h"

#include "engine/machine/memory/notes.h"

/* Holds what Linux touches in an interval, and still fits the host's second-level cache. */
#define FEWEST_BITS 12

/* The next interval will probably need as many as the last. */
void bw_notes_clear(BwNotes *notes)
{
    unsigned bits = MAX(FEWEST_BITS, ctz64(pow2ceil(2 * notes->count + 1)));

    if (bits > notes->bits || bits + 1 < notes->bits) {
        g_free(notes->slots);
        notes->slots = g_new0(BwNote, BIT(notes->bits = bits));
    } else if (notes->count) {
        memset(notes->slots, 0, sizeof(BwNote) << notes->bits);
    }
    notes->count = 0;
}

static void grow(BwNotes *notes)
{
    BwNotes old = *notes;

    notes->slots = g_new0(BwNote, BIT(++notes->bits));
    BW_FOR_EACH_NOTE (note, &old) {
        *bw_notes_slot(notes, note->used.key, note->target) = *note;
    }
    g_free(old.slots);
}

BwNote *bw_notes_add(BwNotes *notes, uint64_t key, uint64_t target)
{
    BwNote *slot;

    if (++notes->count > BIT(notes->bits - 1)) {
        grow(notes);
    }
    slot = bw_notes_slot(notes, key, target);
    *slot = (BwNote){{key, 0}, target, BW_NO_FRAME};
    return slot;
}
