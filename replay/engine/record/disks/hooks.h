/*
 * The calls that the patches make from QEMU's block back ends. The first four stand in for the
 * functions of the block layer that have the same arguments.
 */
#pragma once

/* requests.c */
int coroutine_fn bw_disk_read(BlockBackend *backend, int64_t offset, int64_t bytes,
                              QEMUIOVector *buffers, size_t skipped, BdrvRequestFlags flags);
int coroutine_fn bw_disk_write(BlockBackend *backend, int64_t offset, int64_t bytes,
                               QEMUIOVector *buffers, size_t skipped, BdrvRequestFlags flags);
int coroutine_fn bw_disk_discard(BlockBackend *backend, int64_t offset, int64_t bytes);
int coroutine_fn bw_disk_flush(BlockBackend *backend);

/* drives.c. The back end has no request in flight, and is about to lose its medium. */
void bw_disk_on_removal(BlockBackend *backend);
