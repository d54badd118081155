/* Reads the recording's RAM. Whatever is missing or malformed fails the request as damage. */
#pragma once

#include "engine/format/packing.h"

/* A page has this content at the checkpoints from `first` up to, but not with, `end`. */
typedef struct BwVersion {
    int64_t content;
    uint32_t first, end;
} BwVersion;

/* Replaces `pages` with the uint32_t numbers of the pages that a checkpoint stores. */
void bw_read_stored_pages(uint32_t checkpoint, GArray *pages);
/* The same as BwListedPage, from the checkpoint's own row. NULL if that is damaged. */
GArray *bw_read_page_list(uint32_t checkpoint);
BwVersion bw_read_version(uint32_t page, uint32_t checkpoint);

/* The first may be damaged, and so is good only for telling that a page is as recorded. */
BwHash bw_read_hash(int64_t content);
BwHash bw_read_sound_hash(int64_t content);

/* The content, checked against its hash. It is valid until the next call. */
const uint8_t *bw_read_content(int64_t content);

/* Reads every page that a checkpoint stores, and holds its rows against its list. */
void bw_audit_stored_pages(uint32_t checkpoint);

/* Puts the pages back into an interval's log that its list of BwGap names. */
void bw_fill_gaps(uint32_t interval, GByteArray *log, const GByteArray *gaps);
