/*
 * The guest's serial output as a terminal shows it. This is the model of pyext/text/terminal.py,
 * which describes it, and a test holds the two against each other.
 */
#pragma once

typedef struct BwTerminal BwTerminal;

BwTerminal *bw_terminal_new(void);
void bw_terminal_free(BwTerminal *terminal);

/* `text` is as terminal.py's as_shown gives it. Texts are numbered from 0. */
void bw_terminal_watch(BwTerminal *terminal, const char *text);

/* Calls `on_shown` with the number of each text that this byte brings into view. */
void bw_terminal_feed(BwTerminal *terminal, uint8_t byte, void (*on_shown)(unsigned text));
