/* The finished calls of one request, and the notes that they share. */
#pragma once

#include "engine/passes/calls/calls.h"

void bw_rows_start(void);
void bw_rows_free(void);

/* It fills in the row's `notes`. */
void bw_rows_add(BwCallRow row, const uint8_t *notes, size_t size);
size_t bw_rows_count(void);

/* Appends the sorted rows and then their notes, each as a part. */
void bw_rows_append(GByteArray *out);

/* Appends a size, and that many bytes. */
void bw_append_part(GByteArray *out, const void *bytes, uint64_t size);
