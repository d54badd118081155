// cc: -static -pthread
/*
 * `exercise NAME COUNT` runs the test of the module NAME, COUNT times or until it fails.
 * In each test two threads, one on each CPU, prepare records and use the device in between.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

enum { SENSOR_READ = 0x100, SENSOR_UNCALIBRATE };
enum { SPOOL_SUBMIT = 0x100, SPOOL_DRAIN };
enum { SUPPLY_GET = 0x100, SUPPLY_PUT, SUPPLY_IS_ON };
enum { FILTER_APPLY = 0x100, FILTER_INSTALL };
enum { LEDGER_PAY_FROM = 0x100, LEDGER_BALANCE };
enum { DOORBELL_WAIT = 0x100, DOORBELL_RING };

#define RECORDS 6

/* What a thread does after each of its records, and the test's last check. False is a failure. */
struct test {
    const char *name;
    bool (*step)(int thread, int record);
    bool (*check)(void);
};

static const struct test *test;
static int device;

static long ask(int command, long argument)
{
    return ioctl(device, command, argument);
}

static bool sensor_step(int thread, int record)
{
    if (thread == 0) {
        return ask(SENSOR_READ, 0) >= 0;
    }
    return record != 3 || ask(SENSOR_UNCALIBRATE, 0) == 0;
}

static bool sensor_check(void)
{
    return ask(SENSOR_READ, 0) == 0;
}

static bool spool_step(int thread, int record)
{
    return record % 3 != thread || ask(SPOOL_SUBMIT, 5) == 0;
}

static bool spool_check(void)
{
    return ask(SPOOL_DRAIN, 0) == 4 * 5;
}

static bool supply_step(int thread, int record)
{
    switch (record - thread) {
    case 0:
        return ask(SUPPLY_GET, 0) == 0;
    case 3:
        return ask(SUPPLY_IS_ON, 0) == 1 && ask(SUPPLY_PUT, 0) >= 0;
    }
    return true;
}

static bool supply_check(void)
{
    return ask(SUPPLY_IS_ON, 0) == 0;
}

static bool filter_step(int thread, int record)
{
    if (thread == 0) {
        return ask(FILTER_APPLY, 5) >= 0;
    }
    return record != 2 || ask(FILTER_INSTALL, 10) == 0;
}

static bool filter_check(void)
{
    return ask(FILTER_APPLY, 50) == 10;
}

static bool ledger_step(int thread, int record)
{
    return record % 3 != thread || ask(LEDGER_PAY_FROM, thread) == 0;
}

static bool ledger_check(void)
{
    return ask(LEDGER_BALANCE, 0) == 100 && ask(LEDGER_BALANCE, 1) == 100;
}

static bool doorbell_step(int thread, int record)
{
    if (thread == 0) {
        return record != 0 || ask(DOORBELL_WAIT, 0) == 0;
    }
    return record != RECORDS - 1 || ask(DOORBELL_RING, 0) == 0;
}

static bool doorbell_check(void)
{
    return ask(DOORBELL_WAIT, 0) == 0;
}

static const struct test tests[] = {
    {"sensor", sensor_step, sensor_check}, {"spool", spool_step, spool_check},
    {"supply", supply_step, supply_check}, {"filter", filter_step, filter_check},
    {"ledger", ledger_step, ledger_check}, {"doorbell", doorbell_step, doorbell_check},
};

static int compare(const void *one, const void *other)
{
    return *(const int *)one - *(const int *)other;
}

/* The test's other work. */
static bool prepare_record(unsigned seed)
{
    int fields[400];

    for (int i = 0; i < 400; i++) {
        fields[i] = rand_r(&seed) % 1000;
    }
    qsort(fields, 400, sizeof(*fields), compare);
    return fields[0] <= fields[399];
}

static void *work(void *argument)
{
    int thread = (long)argument;
    bool good = true;

    for (int record = 0; record < RECORDS; record++) {
        good &= prepare_record(thread * RECORDS + record);
        good &= test->step(thread, record);
    }
    return (void *)good;
}

static pthread_t start_on(long cpu)
{
    pthread_attr_t attributes;
    pthread_t thread;
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    pthread_attr_init(&attributes);
    pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
    if (pthread_create(&thread, &attributes, work, (void *)cpu)) {
        errx(2, "cannot start a thread on CPU %ld", cpu);
    }
    pthread_attr_destroy(&attributes);
    return thread;
}

static void say(const char *text)
{
    puts(text);
    tcdrain(STDOUT_FILENO);
}

static bool passes(void)
{
    void *first_good, *second_good;
    pthread_t first, second;
    bool good;

    device = open(test->name, O_RDWR);
    if (device < 0) {
        err(2, "/dev/%s", test->name);
    }
    say("test starts");
    second = start_on(1);
    first = start_on(0);
    pthread_join(first, &first_good);
    pthread_join(second, &second_good);
    good = first_good && second_good && test->check();
    close(device);
    say(good ? "test passed" : "test failed");
    return good;
}

int main(int count, char **arguments)
{
    for (size_t i = 0; count == 3 && i < sizeof(tests) / sizeof(*tests); i++) {
        if (!strcmp(tests[i].name, arguments[1])) {
            test = &tests[i];
        }
    }
    if (!test || chdir("/dev")) {
        errx(2, "usage: exercise NAME COUNT");
    }
    for (int left = atoi(arguments[2]); left > 0; left--) {
        if (!passes()) {
            return 1;
        }
    }
    return 0;
}
