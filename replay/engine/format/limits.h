/* What a recording may hold. db-schema/README.md lists these, and a reader refuses more. */
#pragma once

#include "engine/format/base.h"

#define BW_LARGEST_RAM ((int64_t)1 << 40)
#define BW_MOST_CHECKPOINTS (1 << 24)
#define BW_MOST_CPUS 8

/* Unpacked. The first is for the CPUs' states and model, and for a memory map. */
#define BW_LARGEST_STATE (64 << 10)
#define BW_LARGEST_TLB ((int64_t)128 << 20)
#define BW_LARGEST_SUMMARY ((int64_t)64 << 20)

/* An interval ends by 128 MiB of log, but a single step's DMA can fill all of RAM. */
#define BW_LARGEST_LOG(ram_size) MIN((uint64_t)(ram_size) + ((int64_t)256 << 20), (uint64_t)3 << 30)
#define BW_MOST_EVENTS (1 << 22)
#define BW_MOST_SOFTWARE_STEPS ((uint64_t)1 << 36)
