/*
 * The player's protocol. A request's payload is 64-bit numbers; pyext/engine/client.py is the
 * other end, and lists each request with its reply. A failed reply is a time and a message.
 */
#pragma once

/* Runs on the vCPU's thread, which enters with the BQL held. */
G_NORETURN void bw_serve(const char *path, int channel_fd);
