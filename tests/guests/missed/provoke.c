/*
 * Calls each case of missed.ko from CPU 0. An unrelated flush can hide a case, so it repeats each
 * until the other CPU has seen the old entry. With an argument, the module is the fixed one.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static int module;
static volatile char page[4096] __attribute__((aligned(4096)));
static volatile enum { STARTED, CACHED, PROTECTED } stage;

static bool run(const char *name)
{
    return write(module, name, strlen(name)) > 0;
}

static void move_to(int cpu)
{
    cpu_set_t cpus = {0};

    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof(cpus), &cpus)) {
        err(1, "CPU %d", cpu);
    }
}

static long faults(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
}

static void *write_twice(void *has_faulted)
{
    long before;

    move_to(1);
    page[0] = 1;
    before = faults();
    page[0] = 2;
    for (stage = CACHED; stage != PROTECTED;) {
        __builtin_ia32_pause();
    }
    page[0] = 3;
    *(bool *)has_faulted = faults() != before;
    return NULL;
}

static bool protection_holds(void)
{
    char address[32];
    pthread_t thread;
    bool has_faulted;

    sprintf(address, "%p", (void *)page);
    stage = STARTED;
    pthread_create(&thread, NULL, write_twice, &has_faulted);
    while (stage != CACHED) {
        sched_yield();
    }
    run(address);
    stage = PROTECTED;
    pthread_join(thread, NULL);
    return has_faulted;
}

int main(int argc, char **argv __attribute__((unused)))
{
    bool is_fixed = argc > 1;

    module = open("/sys/module/missed/parameters/run", O_WRONLY);
    move_to(0);
    while (!(run("local") && (run("use") || is_fixed))) {
    }
    do {
        run("async");
    } while (!run("release"));
    while (!run("free")) {
    }
    while (!run("table")) {
    }
    while (protection_holds() != is_fixed) {
    }
    return 0;
}
