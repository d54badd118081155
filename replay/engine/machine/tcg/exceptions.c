#include "engine/qemu.h"

#include "engine/machine/driver.h"
#include "engine/machine/landmark.h"
#include "engine/machine/tcg/exceptions.h"

/* The longest has a benign one, a contributory one, a page fault and three more. */
static struct {
    uint64_t address, value;
} chain[8];
static unsigned length;

static void (*listener)(const BwEvent *exception);
/* How many links the listener has seen. */
static unsigned told;

void bw_exceptions_listen(void (*on_delivery)(const BwEvent *exception))
{
    listener = on_delivery;
}

static BwEvent link_at(unsigned index)
{
    BwEvent link = bw_event_here(BW_EXCEPTION, 0);

    link.address = chain[index].address;
    link.value = chain[index].value;
    return link;
}

void bw_on_exception(int vector, int error_code)
{
    if (bw_active && length < ARRAY_SIZE(chain)) {
        chain[length].address = vector == EXCP0E_PAGE ? bw_env->cr[2] : 0;
        chain[length++].value = deposit64(vector, 32, 32, error_code);
    }
}

void bw_exceptions_delivering(void)
{
    int vector = bw_cpu->exception_index;

    if (bw_env->exception_is_int || vector == EXCP08_DBLE) {
        bw_on_exception(vector, 0);
    }
    /* INT3 and INTO raise exceptions. Any other INT n is a call. */
    if (bw_env->exception_is_int && vector != EXCP03_INT3 && vector != EXCP04_INTO) {
        told = length;
    }
    for (; listener && told < length; told++) {
        BwEvent link = link_at(told);

        listener(&link);
    }
}

void bw_exceptions_forget(void)
{
    length = told = 0;
}

bool bw_on_triple_fault(void)
{
    BwEvent shutdown;

    if (!bw_active) {
        return true;
    }
    shutdown = bw_event_here(BW_TRIPLE_FAULT, 0);
    for (unsigned i = 0; i < length; i++) {
        BwEvent link = link_at(i);

        bw_driver->note(&link);
    }
    bw_driver->note(&shutdown);
    bw_exceptions_forget();
    bw_cpu->halted = 1;
    return bw_driver->live;
}
