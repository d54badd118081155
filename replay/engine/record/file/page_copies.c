#include "engine/qemu.h"

#include "qemu/memalign.h"

#include "engine/machine/memory/ram.h"
#include "engine/process/cache.h"
#include "engine/record/file/page_copies.h"

#define SLAB_PAGES 64
#define SLAB_SIZE (SLAB_PAGES * BW_PAGE_SIZE)

static GMutex lock;
static GCond released;
/* The last one released comes first, so that a calm guest touches few. */
static GQueue spare;
/* It points to each page in RAM, and not to slabs. */
static GPtrArray *loan;

void bw_page_copies_prepare(void)
{
    size_t size = ROUND_UP(BW_CACHE_FOR_PAGES, QEMU_VMALLOC_ALIGN);
    uint8_t *slabs = qemu_memalign(QEMU_VMALLOC_ALIGN, size);

    /* The first touch of small pages takes five times as long as the copy. */
    qemu_madvise(slabs, size, QEMU_MADV_HUGEPAGE);
    for (size_t offset = 0; offset < size; offset += SLAB_SIZE) {
        g_queue_push_tail(&spare, slabs + offset);
    }
}

static GPtrArray *lend(const GArray *pages)
{
    GPtrArray *places = g_ptr_array_sized_new(pages->len);

    for (unsigned i = 0; i < pages->len; i++) {
        g_ptr_array_add(places, bw_ram_host(g_array_index(pages, uint32_t, i) * BW_PAGE_SIZE));
    }
    qatomic_set(&loan, places);
    return places;
}

void bw_page_copies_await_loan(void)
{
    g_mutex_lock(&lock);
    while (loan) {
        g_cond_wait(&released, &lock);
    }
    g_mutex_unlock(&lock);
}

GPtrArray *bw_page_copies_make(const GArray *pages)
{
    size_t count = DIV_ROUND_UP(pages->len, SLAB_PAGES);
    GPtrArray *copies;

    if (count * SLAB_SIZE > BW_CACHE_FOR_PAGES) {
        return lend(pages);
    }
    copies = g_ptr_array_sized_new(count);
    g_mutex_lock(&lock);
    while (spare.length < count) {
        g_cond_wait(&released, &lock);
    }
    while (copies->len < count) {
        g_ptr_array_add(copies, g_queue_pop_head(&spare));
    }
    g_mutex_unlock(&lock);
    for (unsigned i = 0; i < pages->len; i++) {
        memcpy((uint8_t *)bw_page_copies_page(copies, i),
               bw_ram_host(g_array_index(pages, uint32_t, i) * BW_PAGE_SIZE), BW_PAGE_SIZE);
    }
    return copies;
}

const uint8_t *bw_page_copies_page(const GPtrArray *copies, unsigned index)
{
    if (copies == qatomic_read(&loan)) {
        return copies->pdata[index];
    }
    return (uint8_t *)copies->pdata[index / SLAB_PAGES] + index % SLAB_PAGES * BW_PAGE_SIZE;
}

void bw_page_copies_release(GPtrArray *copies)
{
    g_mutex_lock(&lock);
    for (unsigned i = 0; copies != loan && i < copies->len; i++) {
        g_queue_push_head(&spare, copies->pdata[i]);
    }
    qatomic_cmpxchg(&loan, copies, NULL);
    g_cond_signal(&released);
    g_mutex_unlock(&lock);
    g_ptr_array_unref(copies);
}
