/* KVM's log of the pages that each CPU writes. */
#pragma once

#include "engine/record/kvm/slots.h"
#include "engine/record/kvm/vm.h"

/* Visits each page of the slot that is in the log. It protects and drops those not expected again.
 */
void bw_dirty_log_read(const BwKvmVcpu *kvm, unsigned slot, BwPageVisitor *visit, void *opaque);

/*
 * Has a thread empty the logs of the CPUs with these bits, while the guest runs on. It wakes the
 * main loop when it is done. No other call may be made, and no slot changed, until it is awaited.
 */
void bw_dirty_log_start_scan(uint32_t cpus);
bool bw_dirty_log_is_scanning(void);

/* Waits for the scan, if one was started, and returns the numbers of its pages as uint32_t. */
GArray *bw_dirty_log_await_scan(void);
