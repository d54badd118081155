/*
 * Has Linux take pages away in each of its ways, and prints what /proc/self/pagemap then says.
 * Each page is first written in dirty(). The machine needs two NUMA nodes.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE_SIZE 4096
#define HUGE_SIZE (2 << 20)
#define SWAPPED ((char *)0x200000000)
#define MIGRATED ((char *)0x200010000)
#define HIDDEN ((char *)0x200020000)
#define PROTECTED ((char *)0x200030000)
#define DROPPED ((char *)0x200040000)
#define POPULATED ((char *)0x200050000)
#define SHARED ((char *)0x200060000)
#define HUGE ((char *)0x200200000)
#define POPULATE_WRITE 23

static void must(int failed, const char *what)
{
    if (failed) {
        err(1, "%s", what);
    }
}

static void report(const char *moment, char *page)
{
    int file = open("/proc/self/pagemap", O_RDONLY);
    uint64_t word;

    must(pread(file, &word, 8, (uintptr_t)page / PAGE_SIZE * 8) != 8, "pagemap");
    close(file);
    printf("%s=%lx\n", moment, word);
}

static void dirty(volatile char *page)
{
    *page = 1;
}

static void dirty_again(volatile char *page)
{
    *page = 2;
}

static void map(char *page, size_t size)
{
    const int sharing = page == SHARED ? MAP_SHARED : MAP_PRIVATE;
    const int flags = sharing | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;

    must(mmap(page, size, PROT_READ | PROT_WRITE, flags, -1, 0) != page, "mmap");
}

/* MADV_FREE leaves the entry writable and clean, so the next write is the MMU's to note. */
static void map_dirty(char *page)
{
    map(page, PAGE_SIZE);
    must(madvise(page, PAGE_SIZE, POPULATE_WRITE), "populate");
    must(madvise(page, PAGE_SIZE, MADV_FREE), "MADV_FREE");
    dirty(page);
}

static void move_to_other_node(char *page)
{
    int node;

    must(syscall(SYS_move_pages, 0, 1, &page, NULL, &node, 0), "move_pages");
    node = !node;
    must(syscall(SYS_move_pages, 0, 1, &page, &node, &(int){0}, 0), "move_pages");
}

int main(void)
{
    printf("pid=%x\n", getpid());
    map(SWAPPED, PAGE_SIZE);
    dirty(SWAPPED);
    must(madvise(SWAPPED, PAGE_SIZE, MADV_PAGEOUT), "MADV_PAGEOUT");
    report("swapped", SWAPPED);
    dirty_again(SWAPPED);

    map_dirty(MIGRATED);
    report("before_migration", MIGRATED);
    move_to_other_node(MIGRATED);
    report("after_migration", MIGRATED);

    map_dirty(HIDDEN);
    must(mprotect(HIDDEN, PAGE_SIZE, PROT_NONE), "mprotect");
    report("hidden", HIDDEN);
    must(mprotect(HIDDEN, PAGE_SIZE, PROT_READ), "mprotect");

    map_dirty(PROTECTED);
    must(mprotect(PROTECTED, PAGE_SIZE, PROT_READ), "mprotect");
    must(mprotect(PROTECTED, PAGE_SIZE, PROT_READ | PROT_EXEC), "mprotect");

    /* These come back as new pages, though perhaps in the same frames. */
    map_dirty(DROPPED);
    must(madvise(DROPPED, PAGE_SIZE, MADV_DONTNEED), "MADV_DONTNEED");
    dirty_again(DROPPED);
    map_dirty(POPULATED);
    must(madvise(POPULATED, PAGE_SIZE, MADV_DONTNEED), "MADV_DONTNEED");
    must(madvise(POPULATED, PAGE_SIZE, POPULATE_WRITE), "populate");

    /* And this one as the same page, for a new write. */
    map(SHARED, PAGE_SIZE);
    dirty(SHARED);
    must(madvise(SHARED, PAGE_SIZE, MADV_DONTNEED), "MADV_DONTNEED");
    dirty_again(SHARED);

    map(HUGE, HUGE_SIZE);
    must(madvise(HUGE, HUGE_SIZE, MADV_HUGEPAGE), "MADV_HUGEPAGE");
    dirty(HUGE);
    report("huge_before_migration", HUGE);
    move_to_other_node(HUGE);
    must(mprotect(HUGE, HUGE_SIZE, PROT_NONE), "mprotect");
    report("huge", HUGE);
    must(mprotect(HUGE, HUGE_SIZE, PROT_READ), "mprotect");
    must(mprotect(HUGE, PAGE_SIZE, PROT_READ | PROT_WRITE), "mprotect"); /* splits it */
    return 0;
}
