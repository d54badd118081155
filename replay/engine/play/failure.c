#include "engine/qemu.h"

#include "engine/cpu/steps.h"
#include "engine/play/failure.h"

BwFailure bw_failure;

void bw_fail(BwStatus status, uint64_t time, const char *format, ...)
{
    va_list arguments;

    g_free(bw_failure.message);
    va_start(arguments, format);
    bw_failure.message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    bw_failure.status = status;
    bw_failure.time = time;
    bw_clean_up_after_jump();
    siglongjmp(bw_failure.handler, 1);
}
