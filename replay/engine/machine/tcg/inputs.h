/* What enters the CPU from outside. The instructions' own hooks are in hooks.h. */
#pragma once

/* EAX, EBX, ECX and EDX. */
#define BW_CPUID_SIZE 16

/* Whether an access to this MSR is an event. */
bool bw_is_outside_msr(uint32_t msr, bool write);
