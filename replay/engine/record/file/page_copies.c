#include "engine/qemu.h"

#include "qemu/memalign.h"
#include "recorder-kmod/backwalk_uapi.h"

#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/process/cache.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/pacing.h"
#include "engine/record/file/page_copies.h"

/* The writer and a saver race for each page. The first to change its cell has the right content. */
#define IN_RAM 0
#define TAKEN 1

#define ENOUGH_SPARES (2 * BACKWALK_FEWEST_SPARES)

struct BwPageCopies {
    GArray *pages;
    /* How many pages the writer has taken, and the first that may still have to leave RAM. */
    unsigned taken, first_exposed;
    /* Each is IN_RAM, TAKEN, or the address of the saved page. */
    uint64_t cells[];
};

static struct backwalk_saving saving;
/* The numbers of the pages that can wait in RAM, and for each the address of its cell, or 0. */
static uint32_t first_guarded, guarded_count;
static uint64_t *waiting;

static GMutex lock;
static GCond progress;
/* The last buffer to be returned is the next to be used, so that a calm guest touches few. */
static GArray *free_buffers;
/* A saver may still hold the address of one of their cells, so its own thread frees them. */
static GSList *released;

static void *allocate_large(size_t size)
{
    void *memory = qemu_memalign(QEMU_VMALLOC_ALIGN, ROUND_UP(size, QEMU_VMALLOC_ALIGN));

    /* The first touch of a small page takes five times as long as a copy to it. */
    qemu_madvise(memory, ROUND_UP(size, QEMU_VMALLOC_ALIGN), QEMU_MADV_HUGEPAGE);
    return memory;
}

void bw_page_copies_prepare(void)
{
    uint64_t buffers = (uintptr_t)allocate_large(BW_CACHE_FOR_PAGES);
    ram_addr_t offset;
    const RAMBlock *main_ram = qemu_ram_block_from_host(bw_map_host(0), false, &offset);

    free_buffers = g_array_new(false, false, sizeof(buffers));
    for (size_t i = BW_CACHE_FOR_PAGES / BW_PAGE_SIZE; i--;) {
        uint64_t buffer = buffers + i * BW_PAGE_SIZE;

        g_array_append_val(free_buffers, buffer);
    }
    first_guarded = main_ram->offset >> BW_PAGE_BITS;
    guarded_count = main_ram->used_length >> BW_PAGE_BITS;
    /* Touch it now, and not in a pause. */
    waiting = allocate_large(guarded_count * sizeof(*waiting));
    memset(waiting, 0, guarded_count * sizeof(*waiting));
    saving.ram = (uintptr_t)main_ram->host;
    saving.size = main_ram->used_length;
    saving.waiting = (uintptr_t)waiting;
}

void bw_page_copies_forgo_waiting(void)
{
    saving.size = guarded_count = 0;
}

static uint32_t page_at(const BwPageCopies *copies, unsigned index)
{
    return g_array_index(copies->pages, uint32_t, index);
}

/* NULL if the page cannot wait in RAM. */
static uint64_t *place_of(uint32_t page)
{
    return page - first_guarded < guarded_count ? &waiting[page - first_guarded] : NULL;
}

/* QEMU's list of RAM may change under the writer, but not while a page that cannot wait is in RAM.
 */
static const void *host_of(uint32_t page)
{
    return place_of(page) ? (void *)(saving.ram + (page - first_guarded) * BW_PAGE_SIZE)
                          : bw_ram_host(page * BW_PAGE_SIZE);
}

static void draw_spares(void)
{
    unsigned count = MIN(free_buffers->len, BACKWALK_MOST_SPARES - saving.spare_count);
    unsigned left = free_buffers->len - count;

    memcpy(&saving.spares[saving.spare_count], &g_array_index(free_buffers, uint64_t, left),
           count * sizeof(*saving.spares));
    saving.spare_count += count;
    g_array_set_size(free_buffers, left);
}

static void wait_for_writer(void)
{
    int64_t since_ns = get_clock();

    g_cond_wait(&progress, &lock);
    bw_pacing_note_wait(get_clock() - since_ns);
}

/* Returns false if there is no room, unless it may wait until there is or the page is taken. */
static bool save(uint64_t *cell, const void *host, bool may_wait)
{
    uint64_t spare;

    if (!saving.spare_count) {
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

        while (may_wait && !free_buffers->len && qatomic_read(cell) == IN_RAM) {
            wait_for_writer();
        }
        draw_spares();
    }
    if (qatomic_read(cell) != IN_RAM) {
        return true;
    }
    if (!saving.spare_count) {
        return false;
    }
    spare = saving.spares[saving.spare_count - 1];
    memcpy((void *)spare, host, BW_PAGE_SIZE);
    saving.spare_count -= qatomic_cmpxchg(cell, IN_RAM, spare) == IN_RAM;
    return true;
}

void bw_page_copies_save(const void *host, uint64_t size)
{
    uint64_t offset = (uintptr_t)host - saving.ram, end;

    if (offset >= saving.size) {
        return;
    }
    end = MIN(offset + size, saving.size);
    for (offset = BW_PAGE_OF(offset); offset < end; offset += BW_PAGE_SIZE) {
        uint64_t *place = &waiting[offset >> BW_PAGE_BITS], cell = qatomic_load_acquire(place);

        if (cell) {
            save((uint64_t *)cell, (void *)(uintptr_t)(saving.ram + offset), true);
            qatomic_set(place, 0);
        }
    }
}

struct backwalk_saving *bw_page_copies_for_module(void)
{
    if (saving.size && saving.spare_count < ENOUGH_SPARES) {
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);

        while (saving.spare_count + free_buffers->len < ENOUGH_SPARES) {
            wait_for_writer();
        }
        draw_spares();
    }
    return saving.size ? &saving : NULL;
}

static void save_exposed(BwPageCopies *copies, bool may_wait)
{
    for (; copies->first_exposed < copies->pages->len; copies->first_exposed++) {
        uint32_t page = page_at(copies, copies->first_exposed);

        if (!place_of(page) &&
            !save(&copies->cells[copies->first_exposed], host_of(page), may_wait)) {
            return;
        }
    }
}

static void free_copies(void *copies)
{
    g_array_unref(((BwPageCopies *)copies)->pages);
    g_free(copies);
}

BwPageCopies *bw_page_copies_make(GArray *pages)
{
    BwPageCopies *copies;
    uint64_t unsaved = 0;

    g_slist_free_full(qatomic_xchg(&released, NULL), free_copies);
    copies = g_malloc0(sizeof(*copies) + pages->len * sizeof(*copies->cells));
    copies->pages = g_array_ref(pages);
    copies->first_exposed = pages->len;
    for (unsigned i = pages->len; i--;) {
        uint64_t *place = place_of(page_at(copies, i));

        if (place) {
            unsaved |= qatomic_read(place);
            qatomic_set(place, (uintptr_t)&copies->cells[i]);
        } else {
            copies->first_exposed = i;
        }
    }
    if (unsaved) {
        bw_writer_fail(g_strdup("a page of RAM changed before it was saved for a checkpoint"));
    }
    save_exposed(copies, false);
    return copies;
}

void bw_page_copies_complete(BwPageCopies *copies)
{
    save_exposed(copies, true);
}

const uint8_t *bw_page_copies_take(BwPageCopies *copies)
{
    static uint8_t content[BW_PAGE_SIZE] QEMU_ALIGNED(64);
    uint32_t page = page_at(copies, copies->taken);
    uint64_t *cell = &copies->cells[copies->taken++], saved;

    if (qatomic_read(cell) == IN_RAM) {
        memcpy(content, host_of(page), BW_PAGE_SIZE);
    }
    saved = qatomic_cmpxchg(cell, IN_RAM, TAKEN);
    if (saved) {
        memcpy(content, (void *)saved, BW_PAGE_SIZE);
    } else if (place_of(page)) {
        qatomic_cmpxchg(place_of(page), (uintptr_t)cell, 0);
    }
    g_mutex_lock(&lock);
    /* Only then can a saver be waiting, and a signal costs a system call. */
    if (free_buffers->len < ENOUGH_SPARES) {
        g_cond_signal(&progress);
    }
    g_array_append_vals(free_buffers, &saved, saved != IN_RAM);
    g_mutex_unlock(&lock);
    return content;
}

void bw_page_copies_release(BwPageCopies *copies)
{
    GSList *link = g_slist_prepend(NULL, copies), *head;

    while (copies->taken < copies->pages->len) {
        bw_page_copies_take(copies);
    }
    /* Once the link is on the list, the other thread may free it. */
    do {
        link->next = head = qatomic_read(&released);
    } while (qatomic_cmpxchg(&released, head, link) != head);
}
