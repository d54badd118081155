/* How the memory that the user allows beside the guest's RAM is shared out. */
#pragma once

extern uint64_t bw_cache_size;

/* What remains is for the program itself, the interval's log, and the TLB. */
#define BW_CACHE_FOR_CODE (bw_cache_size / 2)
/* Pages that wait for the writer, or those of the states that a replay keeps in memory. */
#define BW_CACHE_FOR_PAGES (bw_cache_size / 4)
#define BW_CACHE_FOR_SQLITE (bw_cache_size / 32)
/* The unpacked pages from which the writer makes differences. */
#define BW_CACHE_FOR_BASES (bw_cache_size / 32)
/* The numbers of the contents that the writer can find again. */
#define BW_CACHE_FOR_CONTENTS (bw_cache_size / 64)
