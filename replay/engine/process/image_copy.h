/* Reads a disk image with QEMU's block layer, and builds no machine. */
#pragma once

/*
 * Copies the image into an empty file as a raw one, where zeros stay holes. With an empty `format`,
 * QEMU finds it out. An image of another size is not copied. It prints the image's size, or else a
 * message on standard error.
 */
G_NORETURN void bw_copy_image(const char *path, const char *format, uint64_t size, int output);
