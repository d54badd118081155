#include "engine/qemu.h"

#include "engine/record/kvm/grace.h"

#define USUAL_MS 1
/* A guest that exits often will do so again soon, and has written many pages meanwhile. */
#define MANY_EXITS 256
#define LONGEST_MS 4
/* A guest that only computes still has those of its timer's handler. */
#define FEW_EXITS 32
#define VAIN_WAITS 2
/* It may have begun to poll, so every so many marks are waited for all the same. */
#define RETRY_PERIOD 16

/* The exits since the last forced mark, and how many marks in a row have been forced. */
static unsigned exits, forced_in_a_row;

void bw_grace_note_exits(unsigned count)
{
    qatomic_set(&exits, MIN(exits + count, MANY_EXITS));
}

void bw_grace_note_mark(bool forced)
{
    qatomic_set(&forced_in_a_row, forced ? forced_in_a_row + 1 : 0);
    if (forced) {
        qatomic_set(&exits, 0);
    }
}

unsigned bw_grace_ms(void)
{
    unsigned seen = qatomic_read(&exits), forced = qatomic_read(&forced_in_a_row);

    if (seen < FEW_EXITS && forced >= VAIN_WAITS && forced % RETRY_PERIOD) {
        return 0;
    }
    return seen < MANY_EXITS ? USUAL_MS : LONGEST_MS;
}
