/*
 * The calls that the patches make from QEMU into the engine. Each one does nothing, or is guarded
 * by bw_active, when the binary runs as a plain emulator. `ra` is a return address into generated
 * code, or 0. A change to any of these headers compiles the patched files of QEMU again.
 */
#pragma once

#include "engine/machine/hooks.h"
#include "engine/record/devices/hooks.h"
#include "engine/record/hooks.h"

/* main.c */
void bw_parse_arguments(int *argc, char ***argv);
G_NORETURN void bw_vcpu_thread(CPUState *cpu);
