#include "engine/qemu.h"

#include "engine/cpu/exceptions.h"
#include "engine/driver.h"
#include "engine/log/landmark.h"

/* The longest has a benign one, a contributory one, a page fault and three more. */
static struct {
    uint64_t address, value;
} chain[8];
static unsigned length;

void bw_on_exception(int vector, int error_code)
{
    if (bw_active && length < ARRAY_SIZE(chain)) {
        chain[length].address = vector == EXCP0E_PAGE ? bw_env->cr[2] : 0;
        chain[length++].value = deposit64(vector, 32, 32, error_code);
    }
}

void bw_exceptions_delivering(void)
{
    if (bw_env->exception_is_int || bw_cpu->exception_index == EXCP08_DBLE) {
        bw_on_exception(bw_cpu->exception_index, 0);
    }
}

void bw_exceptions_forget(void)
{
    length = 0;
}

bool bw_on_triple_fault(void)
{
    BwEvent shutdown;

    if (!bw_active) {
        return true;
    }
    shutdown = bw_event_here(BW_TRIPLE_FAULT, 0);
    for (unsigned i = 0; i < length; i++) {
        BwEvent link = shutdown;

        link.kind = BW_EXCEPTION;
        link.address = chain[i].address;
        link.value = chain[i].value;
        bw_driver->note(&link);
    }
    bw_driver->note(&shutdown);
    bw_exceptions_forget();
    bw_cpu->halted = 1;
    return bw_driver->live;
}
