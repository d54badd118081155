#include "engine/qemu.h"

#include "engine/format/mark.h"
#include "engine/machine/memory/ram.h"
#include "engine/record/kvm/marked_pages.h"
#include "engine/record/kvm/progress.h"
#include "engine/record/kvm/slots.h"

#define TRACKED_PAGES 1024
/* Listing an unchanged page costs about an eighth of the exit for its next write. */
#define IDLE_MARKS_PER_EXIT 8

/* A page as of the last mark that listed it. */
typedef struct Listed {
    uint64_t hash;
    uint32_t interval;
    /* Where its copy is, unless another page has taken that place since. */
    uint16_t copy;
    /* How many more marks it stays writable for, if it does not change. */
    uint8_t marks_left;
} Listed;

/* By the pages' numbers. Only those that are listed take memory. */
static Listed *listed;
/* No interval follows the 0 of a page that was never listed. */
static uint32_t interval = 1;

void bw_marked_pages_begin_interval(void)
{
    listed = listed ?: g_new0(Listed, bw_ram_size() >> BW_PAGE_BITS);
    interval++;
}

/* Each timer tick writes a few words in the same few pages, so the latest keep their copies. */
static const BwTrackedPage *track(uint64_t page)
{
    static BwTrackedPage copies[TRACKED_PAGES];
    static uint64_t owners[TRACKED_PAGES];
    static unsigned next;
    uint16_t *copy = &listed[page].copy;

    if (owners[*copy] != page) {
        *copy = next++ % TRACKED_PAGES;
        owners[*copy] = page;
    }
    bw_track_page(&copies[*copy], (const uint64_t *)bw_ram_host(page * BW_PAGE_SIZE));
    return &copies[*copy];
}

static bool add_page(uint64_t page, void *mark)
{
    const BwTrackedPage *tracked = track(page);
    Listed *before = &listed[page];
    bool is_first = before->interval != interval, changed;

    bw_mark_add_page(mark, page, tracked);
    changed = before->hash != tracked->hash.exact;
    /* KVM calls a page dirty before the store happens, so only a change shows a step. */
    if (changed && !is_first) {
        bw_kvm_note_progress();
    }
    if (is_first) {
        /* Most pages are written once, but hardly one that the last interval wrote too. */
        before->marks_left = before->interval + 1 == interval ? IDLE_MARKS_PER_EXIT : 0;
    } else if (changed || !before->marks_left) {
        before->marks_left = IDLE_MARKS_PER_EXIT;
    } else {
        before->marks_left--;
    }
    before->hash = tracked->hash.exact;
    before->interval = interval;
    return before->marks_left;
}

void bw_marked_pages_append(GByteArray *mark)
{
    bw_slots_harvest(add_page, mark);
}
