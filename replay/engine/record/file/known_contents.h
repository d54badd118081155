/* Finds a row of page_contents by its hash, mostly without asking the file. */
#pragma once

#include "engine/format/packing.h"

typedef struct BwContent {
    int64_t id;
    /* What it is a difference from, or else its own number. */
    int64_t base;
} BwContent;

bool bw_known_contents_find(const BwHash *hash, BwContent *content);

/* Tell it of each new row. */
void bw_known_contents_add(const BwHash *hash, BwContent content);
