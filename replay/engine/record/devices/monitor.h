/* Keeps QEMU's monitor and QMP from changing the machine in ways that the log cannot hold. */
#pragma once

void bw_monitor_start(void);
