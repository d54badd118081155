#include "engine/qemu.h"

#include "engine/machine/tcg/steps.h"
#include "engine/play/file/failure.h"

#define MOST_DEFERRED 64

typedef struct Handler {
    sigjmp_buf jump;
    size_t depth;
    struct Handler *outer;
} Handler;

BwFailure bw_failure;

static Handler *handler;
static struct {
    GDestroyNotify release;
    void *pointer;
} deferred[MOST_DEFERRED];
static size_t deferred_count;

size_t bw_defer(GDestroyNotify release, void *pointer)
{
    g_assert(deferred_count < MOST_DEFERRED);
    deferred[deferred_count].release = release;
    deferred[deferred_count].pointer = pointer;
    return deferred_count++;
}

void bw_release_deferred(const size_t *depth)
{
    while (deferred_count > *depth) {
        deferred_count--;
        deferred[deferred_count].release(g_steal_pointer(&deferred[deferred_count].pointer));
    }
}

BwStatus bw_try(void (*work)(void *opaque), void *opaque)
{
    Handler own = {.depth = deferred_count, .outer = handler};

    if (sigsetjmp(own.jump, 0)) {
        handler = own.outer;
        return bw_failure.status;
    }
    handler = &own;
    work(opaque);
    handler = own.outer;
    return BW_OK;
}

void bw_fail_again(void)
{
    /* Before the jump, since what is released may lie on the stack. */
    bw_release_deferred(&handler->depth);
    bw_clean_up_after_jump();
    siglongjmp(handler->jump, 1);
}

void bw_fail(BwStatus status, uint64_t time, const char *format, ...)
{
    va_list arguments;

    g_free(bw_failure.message);
    va_start(arguments, format);
    bw_failure.message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    bw_failure.status = status;
    bw_failure.time = time;
    bw_fail_again();
}
