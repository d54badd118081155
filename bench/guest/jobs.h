/*
 * `PROGRAM NAME COUNT` prints "@begin", does the job COUNT times, and prints "@NAME SECONDS".
 * With copies=N in the environment, N processes do that at once.
 */
#pragma once

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define MEGABYTE (1 << 20)
#define check(condition) ((condition) ? (void)0 : errx(1, "this does not hold: %s", #condition))

typedef struct Job {
    const char *name;
    void (*prepare)(void), (*work)(void);
} Job;

static double seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void repeat(void (*work)(void), int count)
{
    while (count-- > 0) {
        work();
    }
}

static void repeat_in_copies(void (*work)(void), int count, int copies)
{
    int status;

    for (int copy = 0; copy < copies; copy++) {
        if (!fork()) {
            repeat(work, count);
            _exit(0);
        }
    }
    while (wait(&status) > 0) {
        if (status) {
            errx(1, "a copy of the job failed");
        }
    }
}

static void drain_console(void)
{
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
}

/* The last of the jobs has no name. */
static int run_job(const Job *job, int argc, char **argv)
{
    double start;

    while (argc == 3 && job->name && strcmp(argv[1], job->name)) {
        job++;
    }
    if (argc != 3 || !job->name) {
        errx(2, "usage: %s NAME COUNT", argv[0]);
    }
    if (job->prepare) {
        job->prepare();
    }
    puts("@begin");
    drain_console();
    start = seconds();
    if (getenv("copies")) {
        repeat_in_copies(job->work, atoi(argv[2]), atoi(getenv("copies")));
    } else {
        repeat(job->work, atoi(argv[2]));
    }
    printf("@%s %f\n", job->name, seconds() - start);
    drain_console();
    return 0;
}
