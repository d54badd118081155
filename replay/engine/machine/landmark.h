/* Stamps an event with the time, the RIP and the landmark of the running CPU. */
#pragma once

#include "engine/format/event.h"
#include "engine/format/landmark.h"

/* An event of the current step, with its time, RIP and landmark filled in. */
BwEvent bw_event_here(BwEventKind kind, uintptr_t ra);
