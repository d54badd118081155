/* Watches the first serial port and the text screen for the texts at which the recording starts and
 * ends. */
#pragma once

/*
 * Each word is ROLE=CELLS=TEXT, where CELLS is the text as in screen_texts.h.
 * The recording starts at the text of "from", or at once if there is none.
 * After that, a text of "end" ends it. One of "note" is only noted, until the machine is reset.
 */
void bw_console_watch(char **words, unsigned count);

/* In place of bw_console_watch: hands over each byte. */
void bw_console_divert(void (*sent)(uint8_t byte));

void bw_console_sent(uint8_t byte);

/* Appends a blank and the number of each word whose text has come. */
void bw_console_report(GString *out);
