/*
 * Answers requests until the socket closes. pyext/engine/protocol.py defines them, and the build
 * makes server/protocol.h from that file.
 */
#pragma once

/* Runs on the vCPU's thread, which enters with the BQL held. */
G_NORETURN void bw_serve(const char *path, int channel_fd);
