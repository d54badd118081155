/*
 * The life of one page: it is mapped, read, written, aged by another process, read again, shared
 * by a fork, written again and unmapped.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE ((volatile char *)0x200000000)
#define PAGE_SIZE 4096

static char first_read(void)
{
    return *PAGE;
}

static void first_write(void)
{
    *PAGE = 1;
}

static char read_again(void)
{
    return *PAGE;
}

static void write_again(void)
{
    *PAGE = 2;
}

/* Forked before the page exists. It ages its parent when a byte comes through the pipe. */
static void age_parent_on_cue(int cue)
{
    char path[64], byte;

    snprintf(path, sizeof(path), "/proc/%d/clear_refs", getppid());
    if (read(cue, &byte, 1) != 1 || write(open(path, O_WRONLY), "1", 1) != 1) {
        err(1, "%s", path);
    }
    _exit(0);
}

int main(void)
{
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    int cue[2];

    if (pipe(cue)) {
        err(1, "pipe");
    }
    if (!fork()) {
        age_parent_on_cue(cue[0]);
    }
    if (mmap((void *)PAGE, PAGE_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) {
        err(1, "mmap");
    }
    first_read();
    first_write();
    if (write(cue[1], "!", 1) != 1 || wait(NULL) < 0) {
        err(1, "ageing");
    }
    read_again();
    if (!fork()) {
        _exit(0);
    }
    wait(NULL);
    write_again();
    munmap((void *)PAGE, PAGE_SIZE);
    printf("story: the page at %p has lived its life\n", (void *)PAGE);
    return 0;
}
