/* It writes one word in each of 1,000 huge pages, and sleeps. */
#include "runtime.h"

void guest_main(void)
{
    for (uintptr_t i = 0; i < 1000; i++) {
        AT(uint32_t, 0x800000 + i * 0x200000) = 1;
    }
    print("done\n");
    for (;;) {
        __asm__ volatile("hlt");
    }
}
