/* The jobs that most benchmarks run in Linux. */
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>

#include "jobs.h"

#define LARGE_FILE "/tmp/large"
#define LARGE_FILE_SIZE (32 * MEGABYTE)
#define LARGE_FILE_HASH "237ef247d16ad8a038ad9efde98df99164f2993deba3a9fd154da256cb34b464"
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
    check(memory[0] == 1 && memory[size - PAGE] == 1 && !memory[size - 1]);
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
    file = fopen("/tmp/sums", "w");
    if (!file || fputs(LARGE_FILE_HASH "  " LARGE_FILE "\n", file) < 0 || fclose(file)) {
        err(1, "/tmp/sums");
    }
}

static void hash(void)
{
    run((char *[]){"/bin/sha256sum", "-c", "/tmp/sums", NULL});
}

static void fork_and_exec(void)
{
    run((char *[]){"/bin/true", NULL});
}

static void compile(void)
{
    run((char *[]){"/cc1", "-quiet", "-O2", "-fpreprocessed", "/source.i", "-o", "/tmp/s", NULL});
    run((char *[]){"/bin/grep", "-q", "^main:", "/tmp/s", NULL});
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
    int file = open("/proc/self/clear_refs", O_WRONLY), sum = 0;

    if (write(file, "1", 1) != 1 || close(file)) {
        err(1, "clear_refs");
    }
    for (size_t at = 0; at < AGED_SIZE; at += PAGE) {
        sum += aged[at];
    }
    check(sum == AGED_SIZE / PAGE);
}

static void compute(void)
{
    static volatile uint64_t state = 1;

    for (int i = 0; i < 1000000; i++) {
        state = state * 6364136223846793005 + 1;
    }
}

static void fork_and_map(void)
{
    fork_and_exec();
    map_touch_and_unmap();
}

static void work_for(double duration)
{
    for (double start = seconds(); seconds() - start < duration;) {
        fork_and_map();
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

int main(int argc, char **argv)
{
    static const Job jobs[] = {
        {"hash", write_large_file, hash},
        {"fork", NULL, fork_and_exec},
        {"mmap", NULL, map_touch_and_unmap},
        {"populate", NULL, map_populated_and_touch},
        {"age", map_for_ageing, age},
        {"cpu", NULL, compute},
        {"busy", NULL, busy_second},
        {"half", NULL, half_busy_second},
        {"tenth", NULL, light_second},
        {"idle", NULL, idle_second},
        {"compile", NULL, compile},
        {"mixed", NULL, fork_and_map},
        {NULL, NULL, NULL},
    };

    return run_job(jobs, argc, argv);
}
