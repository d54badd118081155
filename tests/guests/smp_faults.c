/* CPUs 1, 2 and 0, in that order, each take a page fault and print their number. */
#include "smp.h"

#define OWN_PAGES 0x40000000

static volatile unsigned finished;

HANDLER on_page_fault(Frame *frame, uintptr_t code)
{
    (void)frame, (void)code;
    *entry_for(current_root(), READ_CR(2), 1) = (uintptr_t)new_frame() | P | RW;
}

static void fault_and_print(void)
{
    AT(char, OWN_PAGES + 4096 * cpu_number()) = 1;
    report("cpu", cpu_number());
    finished++;
}

void guest_main(void)
{
    set_handler(14, on_page_fault);
    print("\n");
    for (unsigned cpu = 1; cpu < 3; cpu++) {
        start_cpu(cpu, fault_and_print);
        while (finished < cpu) {
            pause();
        }
    }
    fault_and_print();
}
