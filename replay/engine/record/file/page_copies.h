/*
 * A checkpoint's pages, by copy-on-write. They stay in RAM, where the writer reads them while the
 * guest runs on. Whatever is about to change one that the writer has not read yet saves it first.
 * Only the board's main RAM is treated so, since devices write to their own without notice.
 *
 * All calls but the last two are for the thread that has the machine.
 */
#pragma once

typedef struct BwPageCopies BwPageCopies;

void bw_page_copies_prepare(void);

/* For a host that cannot report writes beforehand: every page is then copied in the pause. */
void bw_page_copies_forgo_waiting(void);

/* Holds on to the present content of the pages with these uint32_t numbers. */
BwPageCopies *bw_page_copies_make(GArray *pages);

/* Once the writer has them: waits for room for the pages that cannot stay in RAM, if some lack it.
 */
void bw_page_copies_complete(BwPageCopies *copies);

/* It must precede each write to RAM. It waits while the saved pages fill the cache. */
void bw_page_copies_save(const void *host, uint64_t size);

/* The module saves pages too, and must have room for some. It may wait in the same way. */
struct backwalk_saving *bw_page_copies_for_module(void);

/* For the writer's thread, which takes each page once, in order, and may stop early. */
const uint8_t *bw_page_copies_take(BwPageCopies *copies);
void bw_page_copies_release(BwPageCopies *copies);
