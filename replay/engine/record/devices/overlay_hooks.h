/* For the temporary files in which QEMU keeps what a guest writes under -snapshot, or to fat:rw. */
#pragma once

/* The name of a new encrypted file, or NULL if the recording is plain and QEMU's own will do. */
char *bw_overlay_name(void);

/* The protocol driver that opens either kind. */
const char *bw_overlay_driver(void);
