/*
 * A landmark is a 32-bit checksum of the general registers, which is stored with every event. It
 * is made of a plain and a weighted sum, so if just one register differs, a replay can tell which.
 */
#pragma once

#include "engine/format/base.h"

#define BW_GENERAL_REGISTERS 16

/* The bits in `ignored` count as 0 in each register. */
uint32_t bw_landmark(const uint64_t *regs, uint64_t ignored);

/* That of an untimed log, which is blind to the flags that a register may have been loaded with. */
uint32_t bw_untimed_landmark(const uint64_t *regs);

/* The one register that explains two different landmarks, or NULL if no single one does. */
const char *bw_landmark_culprit(uint32_t one, uint32_t other);
