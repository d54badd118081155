/*
 * Runs the guest being recorded. The machine belongs to one thread at a time: the vCPU's while the
 * main loop polls, and the main loop's, with the vCPU parked between two steps, at all other times.
 *
 * The parent talks over the control socket. It is sent "R" when the board is built, and answers
 * with a byte once the file exists. When it shuts the socket down or dies, the recording ends.
 * The final message is a line with the cause from ending.h and the report from console.h, followed
 * by the reason if the recording was cut short.
 */
#pragma once

/* Takes the recorder's own arguments, which main.c lists, and returns how many there are. */
int bw_recorder_prepare(char **arguments);
G_NORETURN void bw_recorder_thread(void);
