/* Accesses that a real CPU checks and TCG does not, and those that only TCG makes. */
#pragma once

/* Translates the address as for an access, which may fault, but makes none. */
void bw_probe(CPUX86State *env, uint64_t address, unsigned size, MMUAccessType type, uintptr_t ra);
