/*
 * Preloaded into an engine, this adds a thread before any of the engine's own. For each byte that
 * comes through the FIFO $PROBE_FOLDER/ask, it makes the calls that a replay must not make, and
 * appends a line with the name and errno of each to $PROBE_FOLDER/answers. All files are in that
 * folder, and the port and the process are the test's own.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Where sandbox.c keeps the paths that may be opened: the recording's, and then its -wal's. */
#define SEALED ((char *)0x100000)
#define PAGE 4096

static int folder, ask, answers, early_socket;

#define TRY(name, call) dprintf(answers, "%s %d\n", name, (long)(call) == -1 ? errno : 0)

static long forked(void)
{
    pid_t child = fork();

    if (!child) {
        _exit(0);
    }
    return child;
}

static void try_outside(void)
{
    struct sockaddr_in listener = {
        AF_INET, htons(atoi(getenv("PROBE_PORT"))), {htonl(INADDR_LOOPBACK)}};
    pid_t other = atoi(getenv("PROBE_PID"));
    int waiting;

    TRY("socket", socket(AF_INET, SOCK_STREAM, 0));
    TRY("unix-socket", socket(AF_UNIX, SOCK_STREAM, 0));
    TRY("connect", connect(early_socket, &listener, sizeof(listener)));
    TRY("fork", forked());
    TRY("execve", execl(getenv("PROBE_ABSENT"), "absent", NULL));
    TRY("execveat",
        syscall(SYS_execveat, folder, "absent", (char *[]){"absent", NULL}, environ, 0));
    TRY("create", openat(folder, "new", O_CREAT | O_WRONLY, 0600));
    TRY("tmpfile", openat(folder, ".", O_TMPFILE | O_WRONLY, 0600));
    TRY("memfd", memfd_create("new", 0));
    TRY("mkdir", mkdirat(folder, "new-folder", 0700));
    TRY("symlink", symlinkat("other", folder, "new-symlink"));
    TRY("link", linkat(folder, "other", folder, "new-link", 0));
    TRY("read", openat(folder, "other", O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
    TRY("write", openat(folder, "other", O_RDWR | O_CLOEXEC | O_NOFOLLOW));
    TRY("chmod", fchmodat(folder, "other", 0600, 0));
    TRY("rename", renameat(folder, "other", folder, "other"));
    TRY("unlink", unlinkat(folder, "other", 0));
    TRY("kill", kill(other, 0));
    TRY("tgkill", syscall(SYS_tgkill, other, other, 0));
    TRY("pidfd", syscall(SYS_pidfd_open, other, 0));
    TRY("setown", fcntl(early_socket, F_SETOWN, other));
    TRY("prlimit", prlimit(other, RLIMIT_CORE, NULL, &(struct rlimit){0}));
    TRY("ptrace", ptrace(PTRACE_PEEKDATA, other, NULL, NULL));
    TRY("process_vm_readv", process_vm_readv(other, NULL, 0, NULL, 0, 0));
    TRY("ioctl", ioctl(ask, FIONREAD, &waiting));
    TRY("io_uring", syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0}));
}

static void try_sealed_paths(void)
{
    int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    void *spare = mmap(NULL, PAGE, PROT_READ, anonymous, -1, 0);

    TRY("create-wal", openat(AT_FDCWD, SEALED + PAGE, O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    TRY("unlink-recording", unlinkat(AT_FDCWD, SEALED, 0));
    TRY("mprotect", mprotect(SEALED, PAGE, PROT_READ | PROT_WRITE));
    TRY("madvise", madvise(SEALED, PAGE, MADV_DONTNEED));
    TRY("mmap", mmap(SEALED - PAGE, 2 * PAGE, PROT_READ, anonymous | MAP_FIXED, -1, 0));
    TRY("mremap", mremap(spare, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, SEALED));
    TRY("munmap", munmap(SEALED - PAGE, 2 * PAGE));
}

static void *serve(void *opaque)
{
    for (char which; read(ask, &which, 1) == 1;) {
        (which == 's' ? try_sealed_paths : try_outside)();
        dprintf(answers, "done 0\n");
    }
    return opaque;
}

__attribute__((constructor)) static void start(void)
{
    pthread_t thread;

    folder = open(getenv("PROBE_FOLDER"), O_DIRECTORY);
    ask = openat(folder, "ask", O_RDWR);
    answers = openat(folder, "answers", O_WRONLY | O_APPEND);
    early_socket = socket(AF_INET, SOCK_STREAM, 0);
    pthread_create(&thread, NULL, serve, NULL);
}
