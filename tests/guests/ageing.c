/* Ages one page ROUNDS times, in a function and with an output that look like markup. */
#include "runtime.h"

#define PAGE 0x40000000
#define OTHER 0x40001000
#ifndef ROUNDS
#define ROUNDS 50000
#endif

static void age(volatile Entry *pte) __asm__("\"</script><img src=x onerror=alert(1)>\"");

static void age(volatile Entry *pte)
{
    *pte &= ~A;
    invlpg(PAGE);
    AT(uint8_t, PAGE);
}

void guest_main(void)
{
    volatile Entry *pte = entry_for(current_root(), PAGE, 1);

    print("</script><script>alert(2)</script><!-- $script \033[2J\a\xff\n");
    pte[0] = 0x130000 | P | RW;
    AT(uint8_t, PAGE);
    for (int round = 0; round < ROUNDS; round++) {
        age(pte);
        if (round == ROUNDS / 2) {
            print("half way\n");
            pte[1] = 0x131000 | P | RW;
            AT(uint8_t, OTHER) = 1;
        }
    }
    dma_signature(&pte[1], 4);
    pte[0] = 0;
    print("done\n");
}
