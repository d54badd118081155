/*
 * Preloaded, it copies each write to a file into the log that WRITE_TAP names, so that a test also
 * sees the files that are deleted at once. A record is a path, a 0, a size of 8 bytes and the data.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static dev_t memory_device;
static char log_path[PATH_MAX];

__attribute__((constructor)) static void start(void)
{
    struct stat status;
    int memory = memfd_create("tap", 0);

    fstat(memory, &status);
    close(memory);
    memory_device = status.st_dev;
    snprintf(log_path, sizeof(log_path), "%s", getenv("WRITE_TAP"));
}

static void note(int fd, const void *data, uint64_t size)
{
    char link[32], path[PATH_MAX] = "";
    struct stat status;
    int before = errno, log;

    if (fd > STDERR_FILENO && !fstat(fd, &status) && S_ISREG(status.st_mode) &&
        status.st_dev != memory_device &&
        (log = open(log_path, O_WRONLY | O_APPEND | O_CLOEXEC)) >= 0) {
        ssize_t length;

        snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
        length = readlink(link, path, sizeof(path) - 1);
        syscall(
            SYS_writev, log,
            (struct iovec[]){{path, length < 0 ? 1 : length + 1}, {&size, 8}, {(void *)data, size}},
            3);
        close(log);
    }
    errno = before;
}

ssize_t write(int fd, const void *data, size_t size)
{
    note(fd, data, size);
    return syscall(SYS_write, fd, data, size);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off_t offset)
{
    note(fd, data, size);
    return syscall(SYS_pwrite64, fd, data, size, offset);
}

ssize_t pwritev64(int fd, const struct iovec *pieces, int count, off_t offset)
{
    for (int i = 0; i < count; i++) {
        note(fd, pieces[i].iov_base, pieces[i].iov_len);
    }
    return syscall(SYS_pwritev, fd, pieces, count, offset, 0);
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t offset)
    __attribute__((alias("pwrite64")));
ssize_t pwritev(int fd, const struct iovec *pieces, int count, off_t offset)
    __attribute__((alias("pwritev64")));
