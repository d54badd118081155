/*
 * Finds a row of page_contents by its hash, among the last million or so that were stored or found.
 * An index in the file would find all, but each new row would rewrite a random page of that index.
 */
#pragma once

#include "engine/format/packing.h"

typedef struct BwContent {
    int64_t id;
    /* What it is a difference from, or else its own number. */
    int64_t base;
} BwContent;

void bw_known_contents_init(void);

bool bw_known_contents_find(const BwHash *hash, BwContent *content);

/* Tell it of each new row. */
void bw_known_contents_add(const BwHash *hash, BwContent content);
