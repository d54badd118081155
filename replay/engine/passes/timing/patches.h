/*
 * At the end of an interval, makes the replay's RAM that of the hardware, where the difference is
 * one that saved flags or the padding of saved FPU state explains. Page tables are never patched.
 */
#pragma once

/* The numbers are the `value` of a patch. */
typedef enum BwPatchReason { BW_UNEXPLAINED, BW_SAVED_FLAGS, BW_FPU_PADDING } BwPatchReason;

/* Adds the patches to the timed events, and fails as a divergence if anything else differs. */
void bw_patch_up_to_checkpoint(uint32_t checkpoint, GHashTable *roots_seen);
