/* Watches the text screen for the texts that the recorder waits for. */
#pragma once

#include "engine/machine/memory/card.h"

/* `cells` has two hex digits for each character. If it is empty, no screen can show the text. */
void bw_screen_texts_watch(const char *cells, unsigned text, void (*on_shown)(unsigned text));

void bw_screen_texts_note(const BwScreenChange *change);

/* The guest writes no more, so a text that it might have been overwriting counts. */
void bw_screen_texts_settle(void);
