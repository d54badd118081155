/*
 * `workloads NAME COUNT` prints "@begin", does the job COUNT times, and prints "@NAME SECONDS".
 * With copies=N in the environment, N processes do that at once.
 */
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define MEGABYTE (1 << 20)
#define LARGE_FILE "/tmp/large"
#define LARGE_FILE_SIZE (32 * MEGABYTE)
#define AGED_SIZE (16 * MEGABYTE)

static volatile char *aged;

static void run(char *const *command)
{
    int status;

    if (!fork()) {
        dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
        execv(command[0], command);
        _exit(1);
    }
    if (wait(&status) < 0 || status) {
        errx(1, "%s failed", command[0]);
    }
}

static volatile char *map_and_touch(size_t size, int flags)
{
    volatile char *memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

    if (memory == MAP_FAILED || madvise((void *)memory, size, MADV_NOHUGEPAGE)) {
        err(1, "mmap");
    }
    for (size_t at = 0; at < size; at += PAGE) {
        memory[at] = 1;
    }
    return memory;
}

static void write_large_file(void)
{
    FILE *file = fopen(LARGE_FILE, "w");

    for (size_t size = 0; file && size < LARGE_FILE_SIZE;) {
        size += fprintf(file, "%-4095zu\n", size);
    }
    if (!file || fclose(file)) {
        err(1, LARGE_FILE);
    }
}

static void hash(void)
{
    run((char *[]){"/bin/sha256sum", LARGE_FILE, NULL});
}

static void fork_and_exec(void)
{
    run((char *[]){"/bin/true", NULL});
}

static void compile(void)
{
    run((char *[]){"/cc1", "-quiet", "-O2", "-fpreprocessed", "/source.i", "-o", "/tmp/s", NULL});
}

static void map_touch_and_unmap(void)
{
    munmap((void *)map_and_touch(MEGABYTE, 0), MEGABYTE);
}

static void map_populated_and_touch(void)
{
    munmap((void *)map_and_touch(MEGABYTE, MAP_POPULATE), MEGABYTE);
}

static void map_for_ageing(void)
{
    aged = map_and_touch(AGED_SIZE, 0);
}

static void age(void)
{
    int file = open("/proc/self/clear_refs", O_WRONLY);

    if (write(file, "1", 1) != 1 || close(file)) {
        err(1, "clear_refs");
    }
    for (size_t at = 0; at < AGED_SIZE; at += PAGE) {
        aged[at];
    }
}

static void compute(void)
{
    static volatile uint64_t state = 1;

    for (int i = 0; i < 1000000; i++) {
        state = state * 6364136223846793005 + 1;
    }
}

static double seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void work_for(double duration)
{
    for (double start = seconds(); seconds() - start < duration;) {
        fork_and_exec();
        map_touch_and_unmap();
    }
}

static void busy_second(void)
{
    work_for(1);
}

static void half_busy_second(void)
{
    work_for(0.5);
    usleep(500000);
}

static void light_second(void)
{
    work_for(0.1);
    usleep(900000);
}

static void idle_second(void)
{
    sleep(1);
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

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*prepare)(void), (*work)(void);
    } jobs[] = {
        {"hash", write_large_file, hash},    {"fork", NULL, fork_and_exec},
        {"mmap", NULL, map_touch_and_unmap}, {"populate", NULL, map_populated_and_touch},
        {"age", map_for_ageing, age},        {"cpu", NULL, compute},
        {"busy", NULL, busy_second},         {"half", NULL, half_busy_second},
        {"tenth", NULL, light_second},       {"idle", NULL, idle_second},
        {"compile", NULL, compile},
    };

    for (size_t i = 0; argc == 3 && i < sizeof(jobs) / sizeof(jobs[0]); i++) {
        double start;

        if (strcmp(argv[1], jobs[i].name)) {
            continue;
        }
        if (jobs[i].prepare) {
            jobs[i].prepare();
        }
        puts("@begin");
        drain_console();
        start = seconds();
        if (getenv("copies")) {
            repeat_in_copies(jobs[i].work, atoi(argv[2]), atoi(getenv("copies")));
        } else {
            repeat(jobs[i].work, atoi(argv[2]));
        }
        printf("@%s %f\n", jobs[i].name, seconds() - start);
        drain_console();
        return 0;
    }
    errx(2, "usage: workloads NAME COUNT");
}
