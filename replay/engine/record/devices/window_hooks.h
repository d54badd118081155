/* The call that a patch makes into window.c. */
#pragma once

/*
 * Whether to open a window. If the user has asked for one and none can be opened, this ends the
 * program with a message. Otherwise it only warns, and only if there seems to be a display.
 */
bool bw_window_opens(bool was_asked_for);
