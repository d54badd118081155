/* A process on CPU 0 reads a disk, and sends the data through a pipe to another on CPU 1. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE 200

char received[SIZE];

static void move_to(int cpu)
{
    cpu_set_t only;

    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    if (sched_setaffinity(0, sizeof(only), &only)) {
        err(1, "CPU %d", cpu);
    }
}

void has_received(void)
{
}

int main(void)
{
    volatile size_t size = SIZE; /* so that the C library's memcpy runs */
    char buffer[SIZE];
    int ends[2];

    if (pipe(ends)) {
        err(1, "pipe");
    }
    if (!fork()) {
        move_to(0);
        return pread(open("/dev/vda", O_RDONLY), buffer, SIZE, 1 << 19) != SIZE ||
               write(ends[1], buffer, SIZE) != SIZE;
    }
    dprintf(1, "pid=%x\n", getpid());
    move_to(1);
    if (read(ends[0], buffer, SIZE) != SIZE) {
        err(1, "read");
    }
    memcpy(received, buffer, size);
    has_received();
    return wait(NULL) < 0;
}
