/* Applies the events that change the machine from outside: DMA, patches, MMU writes, maps and
 * resets. */
#pragma once

#include "engine/format/event.h"

/* Plays an MMU write. Before that, the observer may start the instruction at `ra` again. */
void bw_effect_set_bits(const BwEvent *event, uintptr_t ra);

/* Between two steps, or in the last instruction of a block. */
void bw_effect_play(const BwEvent *event);

/* Whether an event of this kind, in the step of an access, comes before the access's own. */
bool bw_is_side_effect(const BwEvent *event);

/* A refill is the MMU's writes for one miss, if there are any, and then its BW_FILL. */
bool bw_is_part_of_refill(const BwEvent *event);
bool bw_is_new_root(const BwEvent *event);
/* Plays one such event. It may start the step again, so take the event only afterwards. */
void bw_effect_refill(const BwEvent *event, uintptr_t ra);
