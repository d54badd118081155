#include <string.h>

#include "engine/format/gaps.h"

bool bw_gaps_open(GByteArray *log, const GByteArray *list, size_t limit)
{
    const BwGap *gaps = (const BwGap *)list->data;
    size_t count = list->len / sizeof(BwGap), end = log->len + count * BW_PAGE_SIZE;

    if (list->len % sizeof(BwGap) || end > limit) {
        return false;
    }
    g_byte_array_set_size(log, end);
    for (; count; end = gaps[--count].offset) {
        uint64_t start = gaps[count - 1].offset, shift = count * BW_PAGE_SIZE;

        if (start > end - BW_PAGE_SIZE || start + BW_PAGE_SIZE < shift) {
            return false;
        }
        start += BW_PAGE_SIZE;
        memmove(log->data + start, log->data + start - shift, end - start);
    }
    return true;
}
