/* Finds when a text came onto a text screen. */
#pragma once

#include "engine/machine/screen/text_watch.h"

/* Appends each BwSighting of an interval. */
void bw_search_screen(uint32_t interval, const uint8_t *text, size_t size, GByteArray *out);
