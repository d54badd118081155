/*
 * A recorder that boots once, and then makes the runs that its parent orders, each from the same
 * start. It writes a file only for the last.
 *
 * The parent first sends a BwOrder for the boot, and then one for each run, followed by its
 * BwStalls. The answer to each is a BwRunOutcome, followed by its BwStalleds, its BwChances and the
 * end of the console's bytes. After a run with BW_TO_RECORD, for which the file must exist as in
 * writer.h, the engine exits. If it fails, it says why on standard error and exits.
 */
#pragma once

/*
 * Takes the hunter's own arguments, which main.c lists, and returns how many there are. The first
 * text ends the boot, unless it is empty. The others end a run.
 */
int bw_hunter_prepare(char **arguments);
G_NORETURN void bw_hunter_thread(void);
