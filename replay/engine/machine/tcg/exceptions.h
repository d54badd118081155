/* The exceptions of one step, which are logged if they end in a triple fault. */
#pragma once

#include "engine/format/event.h"

/* Before the delivery of the CPU's pending exception or INT n. */
void bw_exceptions_delivering(void);

/* Once a delivery has succeeded, or the step is abandoned. */
void bw_exceptions_forget(void);
