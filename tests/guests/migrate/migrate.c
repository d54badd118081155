/* Threads and processes that run at once and move between four CPUs. Each says where it was. */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CPUS 4
#define FORKS 25
#define PAGE ((char *)0x300000000)
#define OWN_PAGES ((char *)0x400000000)
#define CONTENDED ((char *)0x500000000)
#define CONTENDED_PAGES 8

static pthread_barrier_t barrier;
static _Atomic int spinning, released;

static void map(char *address, int pages)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

    if (mmap(address, pages * 4096, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) {
        err(1, "mmap");
    }
}

static void move_to(int cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(cpu % CPUS, &set);
    if (sched_setaffinity(0, sizeof(set), &set)) {
        err(1, "sched_setaffinity");
    }
}

/* With no lock of the C library's, which another thread may have held at the fork. */
static void touch(const char *role, char *page)
{
    char line[99];
    int size;

    *(volatile pid_t *)page = getpid();
    size = sprintf(line, "%s: %d %d %d %p\n", role, getpid(), gettid(), sched_getcpu(), page);
    if (write(1, line, size) != size) {
        err(1, "write");
    }
}

static void fork_on(int cpu)
{
    pid_t child = fork();

    if (!child) {
        move_to(cpu);
        map(PAGE, 1);
        touch("forked", PAGE);
        if (cpu % 2) {
            execl("/bin/true", "true", NULL);
        }
        _exit(0);
    }
    waitpid(child, NULL, 0);
}

/* The first thread calls getsid, while the second spins in user mode and the others in the kernel.
 */
static void meet(long number)
{
    if (number == 0) {
        while (spinning < CPUS - 1) {
        }
        for (int i = 0; i < 20; i++) {
            syscall(SYS_getsid, 0);
            usleep(500);
        }
        released = 1;
        return;
    }
    for (spinning++; !released;) {
        if (number > 1) {
            syscall(SYS_getppid);
        }
    }
}

static void *work(void *argument)
{
    long number = (long)argument;

    for (int round = 0; round < CPUS; round++) {
        move_to(number + round + 1);
        touch(round < CPUS - 1 ? "moved" : "settled", OWN_PAGES + (number * CPUS + round) * 4096);
    }
    pthread_barrier_wait(&barrier);
    for (int page = 0; page < CONTENDED_PAGES; page++) {
        ((volatile char *)CONTENDED)[page * 4096] = 1;
    }
    meet(number);
    for (int i = 0; i < FORKS; i++) {
        fork_on(number + i);
    }
    return NULL;
}

int main(void)
{
    pthread_t threads[CPUS];

    map(OWN_PAGES, CPUS * CPUS);
    map(CONTENDED, CONTENDED_PAGES);
    pthread_barrier_init(&barrier, NULL, CPUS);
    for (long i = 0; i < CPUS; i++) {
        pthread_create(&threads[i], NULL, work, (void *)i);
    }
    for (int i = 0; i < CPUS; i++) {
        pthread_join(threads[i], NULL);
    }
}
