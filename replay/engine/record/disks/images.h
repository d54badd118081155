/*
 * Keeps what tells the starting image and the final one from any other, and what leads from the
 * final one back to the first. Images are hashed in the background, so a large one costs no wait.
 */
#pragma once

#include "engine/record/disks/drives.h"

/* Before the guest runs. It finds the drives, and hashes small images at once. */
void bw_images_start(void);

/* Keeps all that a change to this range would destroy. */
void coroutine_fn bw_images_before_change(BwDrive *drive, uint64_t start, uint64_t size);

/* After the guest's last request. */
void bw_images_finish(void);
