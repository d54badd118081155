/*
 * The table `tail`, through which the log commits without a checkpoint. The recorder hands over all
 * of its log in pieces. The writer stores those whose checkpoint is slow to come, and drops the
 * rest.
 */
#pragma once

#include "engine/format/tail.h"

typedef struct BwPiece {
    BwReach reach;
    /* The CPUs' states there, or NULL. */
    GBytes *cpu;
    /* The piece is this log from `start` on. */
    GByteArray *log;
    size_t start;
    /* How long the guest ran for it, and when it ended by the host's clock. */
    int64_t running_ns, cut_ns;
} BwPiece;

/* Takes over the piece's references. Waits while a kill would lose too much of the guest's run. */
void bw_tail_add(const BwPiece *piece);

/* The rest is for the writer, within a transaction. */
bool bw_tail_has_pieces(void);
bool bw_tail_is_overdue(void);
void bw_tail_store_pieces(void);
bool bw_tail_was_used(void);
/* The interval's own rows take the place of its tail. */
void bw_tail_drop(int64_t interval);

/* After each commit. */
void bw_tail_note_commit(void);
