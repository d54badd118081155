/* Watches the first serial port for the text at which the recording starts, and that at which it
 * ends. */
#pragma once

/* An empty text starts it at once. */
void bw_console_begin_at(const char *text);

/* An empty text never ends it. Only what the guest prints once it has started counts. */
void bw_console_end_at(const char *text);

void bw_console_sent(uint8_t byte);
