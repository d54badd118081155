/*
 * The guest's own hardware breakpoints, DR0 to DR3, with each #DB inside the step that causes it.
 */
#pragma once

/* Whether code in this page must run an instruction at a time. */
bool bw_dr_guards_page(uint64_t pc);

/* Raises #DB if the instruction at the PC has a breakpoint. */
void bw_dr_check_instruction(void);

void bw_dr_check_access(uint64_t vaddr, unsigned size, int flags, uintptr_t ra);

/* Whether the last step hit a data breakpoint. If so, DR6 says which. */
bool bw_dr_take_data_hit(void);
void bw_dr_forget_hits(void);

/* Rebuilds QEMU's breakpoint lists from the registers. */
void bw_dr_reload(void);
