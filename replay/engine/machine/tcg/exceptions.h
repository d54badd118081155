/* The exceptions of one step, which are logged if they end in a triple fault. */
#pragma once

#include "engine/format/event.h"

/* Tells of each exception before it is delivered, or turns into a double fault. NULL ends that. */
void bw_exceptions_listen(void (*on_delivery)(const BwEvent *exception));

/* Before the delivery of the CPU's pending exception or INT n. */
void bw_exceptions_delivering(void);

/* Once a delivery has succeeded, or the step is abandoned. */
void bw_exceptions_forget(void);
