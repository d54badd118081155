/* What every codec needs. This folder includes nothing of QEMU's, and builds with glib alone. */
#pragma once

#include <glib.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

#define BW_PAGE_BITS 12
#define BW_PAGE_SIZE ((uint64_t)1 << BW_PAGE_BITS)
#define BW_PAGE_OF(address) ((uint64_t)(address) & ~(BW_PAGE_SIZE - 1))
#define BW_IN_PAGE(address) ((uint64_t)(address) & (BW_PAGE_SIZE - 1))

/*
 * The bits of RFLAGS that differ between CPUs: CF, PF, AF, ZF, SF and OF, which an instruction may
 * leave undefined, and RF. IOPL differs too, since without nested paging Intel's CPUs run real mode
 * as virtual-8086 mode, with an IOPL of 3.
 */
#define BW_UNSURE_FLAGS ((uint64_t)0x138d5)

/* From any alignment. */
static inline uint32_t bw_load32(const void *bytes)
{
    uint32_t number;

    memcpy(&number, bytes, sizeof(number));
    return number;
}

static inline uint64_t bw_load64(const void *bytes)
{
    uint64_t number;

    memcpy(&number, bytes, sizeof(number));
    return number;
}
