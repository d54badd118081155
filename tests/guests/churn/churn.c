/*
 * Keeps the kernel's memory management busy, and makes processes of every kind. Each process prints
 * "NAME PID" once it has its last name, and writes to its own PAGE.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE ((char *)0x300000000)
#define HEAP ((char *)0x400000000)
#define HEAP_SIZE (6 << 20)

static void tell(const char *path, const char *text)
{
    int file = open(path, O_WRONLY);

    if (write(file, text, strlen(text)) < 0) {
        err(1, "%s", path);
    }
    close(file);
}

static void map(char *address, size_t size)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

    if (mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) {
        err(1, "mmap");
    }
}

static void sign(const char *role)
{
    map(PAGE, 4096);
    *(volatile pid_t *)PAGE = getpid();
    dprintf(1, "churn: %s %d\n", role, getpid());
}

static void touch_heap(size_t stride)
{
    for (size_t at = 0; at < HEAP_SIZE; at += stride) {
        HEAP[at]++;
    }
}

static void *outlive_the_leader(void *leader)
{
    pthread_join((pthread_t)leader, NULL);
    sign("threaded");
    return NULL;
}

static void make_processes(void)
{
    pthread_t thread;

    for (int i = 0; i < 4; i++) {
        if (!fork()) {
            sign("forked");
            _exit(0);
        }
        wait(NULL);
    }
    if (!fork()) {
        sign("before-exec");
        execl("/bin/churn", "churn", "after-exec", NULL);
    }
    wait(NULL);
    if (!vfork()) {
        execl("/bin/churn", "churn", "vforked", NULL);
    }
    wait(NULL);
    if (!fork()) {
        prctl(PR_SET_NAME, "\033[2J<b>\xff");
        sign("renamed");
        _exit(0);
    }
    wait(NULL);
    if (!fork()) {
        pthread_create(&thread, NULL, outlive_the_leader, (void *)pthread_self());
        pthread_exit(NULL);
    }
    wait(NULL);
}

static void stir_memory(void)
{
    map(HEAP, HEAP_SIZE);
    madvise(HEAP, 2 << 20, MADV_HUGEPAGE);
    for (int round = 0; round < 3; round++) {
        touch_heap(4096);
        if (!fork()) {
            touch_heap(3 * 4096);
            _exit(0);
        }
        touch_heap(5 * 4096);
        wait(NULL);
        tell("/proc/self/clear_refs", "1");
        madvise(HEAP, HEAP_SIZE, MADV_COLD);
        touch_heap(4096);
        for (size_t at = 2 << 20; at < HEAP_SIZE; at += 4 * 4096) {
            madvise(HEAP + at, 2 * 4096, round ? MADV_DONTNEED : MADV_FREE);
        }
        tell("/proc/sys/vm/compact_memory", "1");
        mprotect(HEAP, HEAP_SIZE, PROT_READ);
        mprotect(HEAP, HEAP_SIZE, PROT_READ | PROT_WRITE);
        tell("/proc/self/clear_refs", "4");
    }
    munmap(HEAP, HEAP_SIZE);
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        sign(argv[1]);
        return 0;
    }
    make_processes();
    stir_memory();
    sign("parent");
    return 0;
}
