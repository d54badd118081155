/* What a recording may hold. db-schema/README.md lists these, and a reader refuses more. */
#pragma once

#define BW_LARGEST_RAM TiB
#define BW_MOST_CHECKPOINTS (1 << 24)

/* Unpacked. The first is for the CPU's state and model, and for a memory map. */
#define BW_LARGEST_STATE (64 * KiB)
#define BW_LARGEST_TLB (128 * MiB)
#define BW_LARGEST_SUMMARY (64 * MiB)

/* An interval ends at 4 MiB of log, but a single step's DMA can fill all of RAM. */
#define BW_LARGEST_LOG(ram_size) MIN((uint64_t)(ram_size) + 256 * MiB, 3 * GiB)
#define BW_MOST_EVENTS (1 << 22)
