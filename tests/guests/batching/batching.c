/*
 * Has a correct kernel change many entries before it flushes, while a second thread keeps using
 * them. Its arguments are pairs of a job and a number of rounds.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
#define HEAP ((volatile char *)0x400000000)
#define HEAP_SIZE (32 << 20)
/* The second thread uses so many pages each time that it wakes, from all over the heap. */
#define SAMPLES 64

static sigjmp_buf after_fault;
static volatile int only_reads;

static void on_fault(int number)
{
    siglongjmp(after_fault, number);
}

/* It sleeps so briefly that it takes the CPU from the writer wherever the kernel lets it. */
static void *keep_touching(void *unused)
{
    prctl(PR_SET_TIMERSLACK, 1);
    pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1});
    for (;;) {
        usleep(200);
        if (!sigsetjmp(after_fault, 1)) {
            for (size_t at = 0; at < HEAP_SIZE; at += HEAP_SIZE / SAMPLES) {
                if (!HEAP[at] && !only_reads) {
                    HEAP[at + 1]++;
                }
            }
        }
    }
    return unused;
}

static void map_heap(void)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

    if (mmap((void *)HEAP, HEAP_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) {
        err(1, "mmap");
    }
}

static void touch(volatile char *memory, size_t size)
{
    for (size_t at = 0; at < size; at += PAGE) {
        memory[at + 2]++;
    }
}

static void advise(int advice)
{
    if (madvise((void *)HEAP, HEAP_SIZE, advice)) {
        err(1, "madvise");
    }
}

static void discard(void)
{
    advise(MADV_DONTNEED);
}

static void unmap(void)
{
    munmap((void *)HEAP, HEAP_SIZE);
    map_heap();
}

static void protect(void)
{
    mprotect((void *)HEAP, HEAP_SIZE, PROT_READ);
    mprotect((void *)HEAP, HEAP_SIZE, PROT_READ | PROT_WRITE);
}

static void copy(void)
{
    if (!fork()) {
        _exit(0);
    }
    wait(NULL);
}

static void migrate(void)
{
    int file = open("/proc/sys/vm/compact_memory", O_WRONLY);

    for (size_t at = PAGE; at < HEAP_SIZE; at += 8 * PAGE) {
        madvise((void *)HEAP + at, 3 * PAGE, MADV_DONTNEED);
    }
    if (write(file, "1", 1) < 0) {
        err(1, "compact_memory");
    }
    close(file);
}

/* First by asking for it, and then by using more memory than there is, which wakes kswapd. */
static void reclaim(void)
{
    size_t size = sysconf(_SC_PHYS_PAGES) * PAGE;
    char *hog = mmap(NULL, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    only_reads = 1;
    advise(MADV_PAGEOUT);
    touch(HEAP, HEAP_SIZE);
    touch(hog, size);
    munmap(hog, size);
    only_reads = 0;
}

static const struct {
    const char *name;
    void (*run)(void);
} jobs[] = {{"madvise", discard}, {"munmap", unmap},    {"mprotect", protect},
            {"fork", copy},       {"migrate", migrate}, {"reclaim", reclaim}};

int main(int argc, char **argv)
{
    pthread_t thread;

    signal(SIGSEGV, on_fault);
    map_heap();
    pthread_create(&thread, NULL, keep_touching, NULL);
    for (int i = 1; i + 1 < argc; i += 2) {
        for (size_t job = 0; job < sizeof(jobs) / sizeof(*jobs); job++) {
            for (int round = atoi(argv[i + 1]); round && !strcmp(argv[i], jobs[job].name);
                 round--) {
                touch(HEAP, HEAP_SIZE);
                jobs[job].run();
            }
        }
        printf("batching: %s done\n", argv[i]);
    }
    return 0;
}
