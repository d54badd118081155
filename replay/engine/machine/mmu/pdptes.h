/* In PAE mode, the CPU holds the four top entries in registers, and no walk reads them. */
#pragma once

/* Whether writing this value to CR0, CR3 or CR4 with MOV loads the registers. */
bool bw_pdptes_are_loaded_by(int reg, uint64_t value);

/* Whether none of the present entries that this value of CR3 points to has a reserved bit. */
bool bw_pdptes_are_valid(uint64_t cr3);
void bw_pdptes_load(uint64_t cr3);
