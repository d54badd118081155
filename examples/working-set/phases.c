/*
 * Uses more or less of its heap, phase by phase, and prints what smaps makes of each. The accessed
 * bits are cleared before a phase by a second process, as a monitor would, but before the last
 * two by the process itself.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define HEAP ((volatile char *)0x200000000)
#define HEAP_PAGES 1024
#define PAGE_SIZE 4096

static pid_t worker;

static int open_workers(const char *name, int flags)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/%s", worker, name);
    return open(path, flags);
}

static void clear_accessed_bits(void)
{
    int file = open_workers("clear_refs", O_WRONLY);

    if (write(file, "1", 1) != 1) {
        err(1, "clear_refs");
    }
    close(file);
}

static int referenced_kib(void)
{
    FILE *smaps = fdopen(open_workers("smaps", O_RDONLY), "r");
    char line[256];
    int kib = -1;

    while (fgets(line, sizeof(line), smaps) && strncmp(line, "200000000-", 10)) {
    }
    while (fgets(line, sizeof(line), smaps) && sscanf(line, "Referenced: %d", &kib) != 1) {
    }
    fclose(smaps);
    return kib;
}

static void run_phase(int first, int count)
{
    for (int page = first; page < first + count; page++) {
        HEAP[page * PAGE_SIZE] = HEAP[page * PAGE_SIZE] + 1;
    }
    dprintf(1, "smaps: %d kB referenced\n", referenced_kib());
}

int main(void)
{
    static const int phases[][2] = {{0, HEAP_PAGES}, {100, 16}, {0, 600}, {0, 0}, {512, 256}};
    int cue[2], done[2];
    char byte;

    worker = getpid();
    if (pipe(cue) || pipe(done)) {
        err(1, "pipe");
    }
    if (!fork()) {
        prctl(PR_SET_NAME, "monitor");
        close(cue[1]);
        while (read(cue[0], &byte, 1) == 1) {
            clear_accessed_bits();
            write(done[1], "!", 1);
        }
        return 0;
    }
    if (mmap((void *)HEAP, HEAP_PAGES * PAGE_SIZE, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED) {
        err(1, "mmap");
    }
    madvise((void *)HEAP, HEAP_PAGES * PAGE_SIZE, MADV_NOHUGEPAGE);
    for (size_t i = 0; i < sizeof(phases) / sizeof(*phases); i++) {
        if (write(cue[1], "!", 1) != 1 || read(done[0], &byte, 1) != 1) {
            err(1, "the monitor");
        }
        run_phase(phases[i][0], phases[i][1]);
    }
    /* Once the monitor sleeps too, no other address space is loaded, and the TLB stays as it is. */
    usleep(50000);
    for (int i = 0; i < 2; i++) {
        clear_accessed_bits();
        run_phase(0, 300);
    }
    return 0;
}
