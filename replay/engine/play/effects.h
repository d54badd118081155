/* The events that change the machine from outside: DMA, patches, MMU writes, maps and resets. */
#pragma once

#include "engine/format/event.h"
#include "engine/passes/store_watcher.h"

/* Who makes the write of an event. A patch stands for a store of the hardware's CPU. */
BwWriter bw_event_writer(const BwEvent *event);

/* Call bw_stops_check_physical for an MMU write first: that may start the step again. */
void bw_effect_set_bits(const BwEvent *event);

/* Between two steps, or in the last instruction of a block. */
void bw_effect_play(const BwEvent *event);

/* Whether an event of this kind, in the step of an access, comes before the access's own. */
bool bw_is_side_effect(BwEventKind kind);
