/* Reads the addresses that the module takes under KVM, after an innocent FSIN. */
#include "runtime.h"

void guest_main(void)
{
    __asm__ volatile("fninit; fld1; fsin; fstp %st");
    report("found", AT(uint32_t, 0xff000000));
}
