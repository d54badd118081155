/* Logs the points at which the guest is stopped under KVM. */
#pragma once

#include "engine/format/mark.h"

/*
 * Marks the present, after the guest has run for `ran_ns`. It returns false, and logs nothing, if
 * the guest is in the middle of a step. Else QEMU's CPU has the guest's position afterwards.
 */
bool bw_kvm_mark(BwMarkKind kind, int64_t ran_ns);

void bw_kvm_marks_begin_interval(void);
