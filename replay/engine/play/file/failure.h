/*
 * How a request ends when it cannot be answered. bw_fail leaves by a longjmp, which skips glib's
 * automatic clean-ups. So the player's code releases what it holds with BW_DEFER.
 */
#pragma once

/* The numbers are the status of a reply. */
typedef enum BwStatus { BW_OK, BW_DIVERGED, BW_DAMAGED, BW_REFUSED, BW_DROPPED } BwStatus;

typedef struct BwFailure {
    BwStatus status;
    uint64_t time;
    char *message;
} BwFailure;

/* The last failure. */
extern BwFailure bw_failure;

/* Calls `work`. Returns BW_OK, or the status with which it failed. Calls may nest. */
BwStatus bw_try(void (*work)(void *opaque), void *opaque);

/* Leaves the innermost bw_try from any depth. The machine's state is void until it is restored. */
G_NORETURN void bw_fail(BwStatus status, uint64_t time, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
/* Passes the last failure on to the next bw_try. */
G_NORETURN void bw_fail_again(void);

/*
 * Calls `release(pointer)` when the enclosing block ends, or when a failure leaves it. The pointer
 * is read now. Only the vCPU's thread may use this.
 */
#define BW_DEFER(release, pointer)                                                                 \
    __attribute__((cleanup(bw_release_deferred))) G_GNUC_UNUSED const size_t G_PASTE(              \
        deferred_, __LINE__) = bw_defer((GDestroyNotify)(release), (pointer))
size_t bw_defer(GDestroyNotify release, void *pointer);
void bw_release_deferred(const size_t *depth);
