/*
 * Confines a replay, since QEMU runs the code of a recording that anyone may have made. With
 * seccomp, every thread is left the system calls that a replay needs, and all others fail with
 * EPERM. It can open no file but the recording and SQLite's files beside it, and can create none.
 */
#pragma once

/* Call it when all threads exist, and before the recording is read. It exits if it fails. */
void bw_sandbox_enter(const char *recording_path);
