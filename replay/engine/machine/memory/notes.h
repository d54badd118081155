/* A hash table with linear probing, which has one note of a page's use for each key and target. */
#pragma once

#include "engine/format/summary.h"

#define BW_NO_FRAME UINT32_MAX

/* The lines of a use are complete only once the frame's are added. No key is 0. */
typedef struct BwNote {
    BwUsedPage used;
    uint64_t target;
    uint32_t frame;
} BwNote;

typedef struct BwNotes {
    BwNote *slots;
    unsigned bits;
    size_t count;
} BwNotes;

#define BW_FOR_EACH_NOTE(note, notes)                                                              \
    for (const BwNote *note = (notes)->slots;                                                      \
         (notes)->count && note < (notes)->slots + BIT((notes)->bits); note++)                     \
        if (note->used.key)

/* It also makes a table of one that is all zeros. */
void bw_notes_clear(BwNotes *notes);

BwNote *bw_notes_add(BwNotes *notes, uint64_t key, uint64_t target);

/* Eight neighbouring pages get neighbouring slots, which spares a sweep most cache misses. */
static inline BwNote *bw_notes_slot(const BwNotes *notes, uint64_t key, uint64_t target)
{
    uint64_t page = key >> BW_PAGE_BITS, group = (page >> 3) + (key << 61) + (target - page) * 5;

    for (uint64_t at = (group * 0x9e3779b97f4a7c15 >> (64 - notes->bits)) + page % 8;; at++) {
        BwNote *slot = &notes->slots[at & (BIT(notes->bits) - 1)];

        if (!slot->used.key || (slot->used.key == key && slot->target == target)) {
            return slot;
        }
    }
}

/* A new note has no lines and no frame. */
static inline BwNote *bw_note_for(BwNotes *notes, uint64_t key, uint64_t target)
{
    BwNote *slot = bw_notes_slot(notes, key, target);

    return likely(slot->used.key) ? slot : bw_notes_add(notes, key, target);
}
