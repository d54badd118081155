#include "engine/qemu.h"

#include "engine/machine/driver.h"
#include "engine/machine/landmark.h"
#include "engine/machine/observer.h"
#include "engine/machine/tcg/exceptions.h"

static BwEvent exception_at(unsigned index)
{
    BwEvent exception = bw_event_here(BW_EXCEPTION, 0);

    exception.address = bw_vcpu->exceptions.chain[index].address;
    exception.value = bw_vcpu->exceptions.chain[index].value;
    return exception;
}

void bw_on_exception(int vector, int error_code)
{
    BwExceptions *raised = &bw_vcpu->exceptions;

    if (bw_active && raised->count < ARRAY_SIZE(raised->chain)) {
        raised->chain[raised->count].address = vector == EXCP0E_PAGE ? bw_env->cr[2] : 0;
        raised->chain[raised->count++].value = deposit64(vector, 32, 32, error_code);
    }
}

void bw_exceptions_delivering(void)
{
    BwExceptions *raised = &bw_vcpu->exceptions;
    int vector = bw_cpu->exception_index;

    if (bw_env->exception_is_int || vector == EXCP08_DBLE) {
        bw_on_exception(vector, 0);
    }
    /* INT3 and INTO raise exceptions. Any other INT n is a call. */
    if (bw_env->exception_is_int && vector != EXCP03_INT3 && vector != EXCP04_INTO) {
        raised->reported = raised->count;
    }
    for (; bw_observer.exception && raised->reported < raised->count; raised->reported++) {
        BwEvent exception = exception_at(raised->reported);

        bw_observer.exception(&exception);
    }
}

void bw_exceptions_forget(void)
{
    bw_vcpu->exceptions.count = bw_vcpu->exceptions.reported = 0;
}

bool bw_on_triple_fault(void)
{
    BwEvent shutdown;

    if (!bw_active) {
        return true;
    }
    shutdown = bw_event_here(BW_TRIPLE_FAULT, 0);
    for (unsigned i = 0; i < bw_vcpu->exceptions.count; i++) {
        BwEvent exception = exception_at(i);

        bw_driver->note(&exception);
    }
    bw_driver->note(&shutdown);
    bw_exceptions_forget();
    bw_cpu->halted = 1;
    return bw_driver->live;
}
