/*
 * The addresses from 0xa0000 to 0xbffff, through which the CPU reaches a VGA's four planes. The
 * recorder and the replay both carry its accesses out here, so the log needs no event for them.
 * It does what QEMU's card does, also where that is not what IBM's did.
 */
#pragma once

#include "engine/format/event.h"

#define BW_VGA_WINDOW 0xa0000
#define BW_VGA_WINDOW_SIZE 0x20000

static inline bool bw_is_in_vga_window(uint64_t paddr)
{
    return paddr - BW_VGA_WINDOW < BW_VGA_WINDOW_SIZE;
}

/* Whether the card takes the accesses to this page that find no RAM there. */
bool bw_vga_claims(uint64_t paddr);

/* Carries out an MMIO read or write that it claims. A read gets its value. */
void bw_vga_access(BwEvent *access);

/* What a read would give, with no effect on the latches. -1 if no video memory is there. */
int bw_vga_peek(uint64_t paddr);

/* The video memory behind an address of the window. */
typedef struct BwVgaPlace {
    /* The RAM offset of four bytes, one in each plane. */
    uint64_t offset;
    /* A bit for each plane that the address stands for. If there is none, it leads nowhere. */
    uint8_t planes;
    /* The one that a read takes. */
    uint8_t read_plane;
} BwVgaPlace;

/* For a read. In a planar mode, an address stands for all four planes. */
BwVgaPlace bw_vga_place(uint64_t paddr);
/* For a store, with the planes that it writes. */
BwVgaPlace bw_vga_store_place(uint64_t paddr);

/* Finds the addresses of the window that lead to the four bytes at a RAM offset. */
#define BW_MOST_VGA_ADDRESSES 4
unsigned bw_vga_addresses_of(uint64_t offset, uint64_t found[BW_MOST_VGA_ADDRESSES]);
