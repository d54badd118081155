/* How a request ends when it cannot be answered. */
#pragma once

/* The numbers are the status of a reply. */
typedef enum BwStatus { BW_OK, BW_DIVERGED, BW_DAMAGED, BW_REFUSED, BW_DROPPED } BwStatus;

typedef struct BwFailure {
    sigjmp_buf handler;
    BwStatus status;
    uint64_t time;
    char *message;
} BwFailure;

extern BwFailure bw_failure;

/* Abandons the request from any depth. The machine's state is void until it is restored. */
G_NORETURN void bw_fail(BwStatus status, uint64_t time, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
