/*
 * A display redraws the pages of video memory that QEMU knows to be written. KVM's dirty log is
 * read only at marks and checkpoints, and leaves busy pages out, so it cannot tell QEMU in time.
 */
#pragma once

/* From now on, all video memory counts as written whenever a display asks. */
void bw_redraw_whole_screens(void);
