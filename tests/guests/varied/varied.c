/*
 * Has a correct kernel change the mappings of a process whose other threads keep using them on
 * other CPUs. Each seed from the first argument up to the second is a run in a process of its own,
 * and chooses the threads, the size of the heap and its pages, and the order and ranges of the
 * jobs.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
#define HUGE_PAGE (2 << 20)
#define HEAP ((char *)0x400000000)
#define ELSEWHERE ((char *)0x500000000)
#define MADV_COLLAPSE 25
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

static size_t heap_size;
static int cpu_count, page_advice;
static __thread unsigned seed;
static __thread sigjmp_buf after_fault;
static __thread volatile int expects_faults;

static size_t below(size_t limit)
{
    return rand_r(&seed) % limit;
}

static void on_fault(int number)
{
    if (!expects_faults) {
        abort();
    }
    siglongjmp(after_fault, number);
}

static void set(const char *path, const char *value)
{
    int file = open(path, O_WRONLY);

    if (write(file, value, strlen(value)) < 0) {
        err(1, "%s", path);
    }
    close(file);
}

/* To one CPU, or else to any. */
static void move(void)
{
    cpu_set_t cpus = {{below(2) ? 1ul << below(cpu_count) : -1ul}};

    sched_setaffinity(0, sizeof(cpus), &cpus);
}

static void touch(char *memory, size_t size, size_t stride, int writes)
{
    if (!sigsetjmp(after_fault, 1)) {
        expects_faults = 1;
        for (volatile char *at = memory; at < memory + size; at += stride) {
            if (!*at && writes) {
                at[1]++;
            }
        }
    }
    expects_faults = 0;
}

/* Its naps leave CPUs in lazy-TLB mode. */
static void *keep_touching(void *its_seed)
{
    seed = (size_t)its_seed;
    for (int naps = below(3), writes = below(3);;) {
        touch(HEAP, heap_size, heap_size / 64, writes);
        __builtin_ia32_pause();
        if (naps && !below(50)) {
            usleep(below(3000));
        } else if (!below(300)) {
            move();
        }
    }
    return NULL;
}

static void map(char *start, size_t size)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

    if (mmap(start, size, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) {
        err(1, "mmap");
    }
    madvise(start, size, page_advice);
}

static void unmap(char *start, size_t size)
{
    munmap(start, size);
    map(start, size);
}

static void protect(char *start, size_t size)
{
    mprotect(start, size, below(2) ? PROT_READ : PROT_NONE);
    mprotect(start, size, PROT_READ | PROT_WRITE);
}

/* With more children than Linux has PCIDs for, those are used again. */
static void copy(char *start, size_t size)
{
    for (int children = below(4) ? 1 : 8; children--;) {
        if (!fork()) {
            touch(start, size, size / 4, 1);
            _exit(0);
        }
    }
    while (wait(NULL) > 0) {
    }
}

static void reclaim(char *start, size_t size)
{
    madvise(start, size < HUGE_PAGE ? size : HUGE_PAGE, MADV_PAGEOUT);
}

static void advise(char *start, size_t size)
{
    static const int advice[] = {MADV_DONTNEED, MADV_FREE, MADV_COLD, MADV_COLLAPSE};

    madvise(start, size, advice[below(COUNT(advice))]);
}

static void remap(char *start, size_t size)
{
    mremap(start, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, ELSEWHERE + (start - HEAP));
    map(start, size);
    munmap(ELSEWHERE, heap_size);
}

static void (*const jobs[])(char *, size_t) = {unmap, protect, copy, reclaim, advise, remap};

/* Each job once, in any order, on the whole heap or on a few or many of its pages. */
static void *do_jobs(void *its_seed)
{
    seed = (size_t)its_seed;
    for (unsigned left = (1 << COUNT(jobs)) - 1; left;) {
        size_t job = below(COUNT(jobs)), start = below(2) * below(64) * (heap_size / 64);
        size_t most = below(4) ? heap_size - start : 8 * PAGE;
        size_t size = below(2) ? most : (1 + below(most / PAGE)) * PAGE;

        if (left >> job & 1) {
            left &= ~(1 << job);
            move();
            touch(HEAP + start, size, 2 * PAGE, 1);
            jobs[job](HEAP + start, size);
        }
    }
    return NULL;
}

static void replug_a_cpu(void)
{
    char path[64];

    sprintf(path, "/sys/devices/system/cpu/cpu%zu/online", 1 + below(cpu_count - 1));
    set(path, "0");
    set(path, "1");
}

/* This switches a static key, so the kernel patches its own code. */
static void patch_the_kernel(void)
{
    set("/proc/sys/kernel/sched_schedstats", "1");
    set("/proc/sys/kernel/sched_schedstats", "0");
}

static void compact(void)
{
    set("/proc/sys/vm/compact_memory", "1");
}

static long pages_stolen_by_kswapd(void)
{
    FILE *counters = fopen("/proc/vmstat", "r");
    char name[64];
    long count = 0;

    while (fscanf(counters, "%63s %ld", name, &count) == 2 && strcmp(name, "pgsteal_kswapd")) {
    }
    fclose(counters);
    return count;
}

/* With so high a watermark, memory is soon short. */
static void wake_kswapd(void)
{
    long enough = pages_stolen_by_kswapd() + heap_size / PAGE;
    char free_kbytes[32];

    sprintf(free_kbytes, "%ld", sysconf(_SC_AVPHYS_PAGES) * (PAGE / 1024) * 3 / 4);
    set("/proc/sys/vm/min_free_kbytes", free_kbytes);
    for (char *hog = ELSEWHERE + heap_size; pages_stolen_by_kswapd() < enough; hog += HUGE_PAGE) {
        map(hog, HUGE_PAGE);
        touch(hog, HUGE_PAGE, PAGE, 1);
    }
    set("/proc/sys/vm/min_free_kbytes", "2048");
}

static void run(unsigned number)
{
    static void (*const upheavals[])(void) = {replug_a_cpu, patch_the_kernel, compact, wake_kswapd};
    pthread_t thread;

    seed = number * 2654435761u;
    heap_size = (1 + below(3)) * HUGE_PAGE;
    page_advice = below(3) ? MADV_NOHUGEPAGE : MADV_HUGEPAGE;
    map(HEAP, heap_size);
    for (int threads = 1 + below(cpu_count); threads--;) {
        pthread_create(&thread, NULL, keep_touching, (void *)below(RAND_MAX));
    }
    pthread_create(&thread, NULL, do_jobs, (void *)below(RAND_MAX));
    if (below(2)) {
        do_jobs((void *)below(RAND_MAX));
    }
    if (number % 2) {
        upheavals[number / 2 % COUNT(upheavals)]();
    }
    pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
    cpu_count = sysconf(_SC_NPROCESSORS_ONLN);
    signal(SIGSEGV, on_fault);
    for (int number = atoi(argv[1]), status; argc == 3 && number < atoi(argv[2]); number++) {
        if (!fork()) {
            run(number);
            _exit(0);
        }
        wait(&status);
        dprintf(1, "varied: run %d ended with %d\n", number, status);
    }
    return 0;
}
