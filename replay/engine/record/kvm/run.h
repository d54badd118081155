/*
 * Runs the guest under KVM, and writes an untimed log: the guest's own exits in their order, and a
 * mark before all that comes from outside. bw_now() only grows with the guest's progress here.
 */
#pragma once

/* Once the board is built. It settles the first CPU's features. */
void bw_kvm_open(void);

/* Prepares the CPUs that are new since the last call. */
void bw_kvm_adopt_new_cpus(void);

/* Takes note of the pages that the CPU has written. Its VM stays, for the next in its slot. */
void bw_kvm_before_unplug(void);

/* Gives the running CPU its interrupt, if one is due, and runs it up to its next mark. */
void bw_kvm_run(void);

/* From the main loop: stop at the next RDTSC too, or else right now. */
void bw_kvm_ask_to_leave(void);
void bw_kvm_force_exit(void);

/* When the guest last ran. */
int64_t bw_kvm_left_guest_ns(void);

/* Brings QEMU's CPUs and the list of written pages up to date. */
void bw_kvm_before_checkpoint(void);
