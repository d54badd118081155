/*
 * The graphics card, as a part of the machine. Its state and its video memory are both pages of
 * RAM, so checkpoints, snapshots and digests hold them with no rules of their own. A file may be
 * forged, so nothing here trusts the state.
 */
#pragma once

#include "engine/format/card.h"
#include "engine/format/event.h"

/* What has changed, for the driver and the observer. */
typedef struct BwScreenChange {
    uint64_t time;
    /* A bit for each plane that was written, or 0 if the registers have changed. */
    uint8_t planes;
    /* Those planes whose byte is now another. */
    uint8_t changed;
    /* The number of the byte in each plane. */
    uint32_t index;
} BwScreenChange;

/* Gives the machine a card, whose state is at this RAM offset. False if that is no page of RAM. */
bool bw_card_place(uint64_t offset);
/* That offset, or 0 if the machine has no card. */
uint64_t bw_card_offset(void);

/* NULL if the machine has no card. It is valid until the time jumps. */
const BwCard *bw_card(void);
/* The bytes must lie within the state. */
void bw_card_change(size_t at, const void *bytes, size_t size);

/* Whether some of this range of RAM offsets is video memory. */
bool bw_card_holds(uint64_t offset, uint64_t size);

/* The four bytes of video memory with this number, or NULL if it ends before them. */
uint8_t *bw_card_planes(const BwCard *card, uint64_t index);

void bw_card_announce(const BwScreenChange *change);

/* A device's write to the VGA's window is in the log as the four bytes that it may have changed. */
bool bw_card_took_dma(const BwEvent *event);
/* Announces the event if it is such a write. */
void bw_card_announce_dma(const BwEvent *event);
