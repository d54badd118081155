/* The pages that a forced mark lists, and which of them stay writable until the next. */
#pragma once

/* Appends each page that the running CPU may have written since its last forced mark. */
void bw_marked_pages_append(GByteArray *mark);

void bw_marked_pages_begin_interval(void);
