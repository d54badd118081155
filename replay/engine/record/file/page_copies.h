/*
 * The copies of written pages that wait for the writer. Their memory is used again and again, since
 * faulting it in would pause the guest for several times as long as the copy does.
 */
#pragma once

void bw_page_copies_prepare(void);

/* Copies the pages with these uint32_t numbers. It waits while too many are not released yet. */
GPtrArray *bw_page_copies_make(const GArray *pages);

/* Pages that outgrow the cache are lent in place, and the guest must wait until they are back. */
void bw_page_copies_await_loan(void);

/* For the writer's thread. */
const uint8_t *bw_page_copies_page(const GPtrArray *copies, unsigned index);
void bw_page_copies_release(GPtrArray *copies);
