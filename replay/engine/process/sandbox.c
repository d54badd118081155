#include "engine/qemu.h"

#include <seccomp.h>
#include <sqlite3.h>

#include "engine/process/sandbox.h"

/*
 * A filter cannot read a path, but it can compare the pointer to one. So the paths that may be
 * opened lie in read-only memory below all other mappings, and the filter refuses every call that
 * could remap an address that low. SQLite's side files come and go while a replay runs, so they
 * cannot simply be opened beforehand.
 */
enum { DATABASE, WAL, SHM, JOURNAL, PATH_COUNT };
static const char *const suffixes[PATH_COUNT] = {"", "-wal", "-shm", "-journal"};

#define PATHS_START MiB
#define PATH_OF(which) ((char *)PATHS_START + (which) * (size_t)PATH_MAX)
#define PATHS_END ((uintptr_t)PATH_OF(PATH_COUNT))

#define OPEN_FLAGS (O_CLOEXEC | O_NOFOLLOW)

/* Those that take no path to change, no address to remap and no other process. */
static const int harmless[] = {
    /* Descriptors that are open already. */
    SCMP_SYS(read), SCMP_SYS(pread64), SCMP_SYS(write), SCMP_SYS(writev), SCMP_SYS(pwrite64),
    SCMP_SYS(lseek), SCMP_SYS(ftruncate), SCMP_SYS(fsync), SCMP_SYS(fdatasync), SCMP_SYS(close),
    SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(shutdown),
    /* SQLite looks for its side files. The C library's fstat is one of the calls with a path. */
    SCMP_SYS(fstat), SCMP_SYS(stat), SCMP_SYS(lstat), SCMP_SYS(newfstatat), SCMP_SYS(statx),
    SCMP_SYS(access), SCMP_SYS(faccessat),
    /* Threads and their signals. */
    SCMP_SYS(futex), SCMP_SYS(membarrier), SCMP_SYS(sched_yield), SCMP_SYS(sched_getaffinity),
    SCMP_SYS(rseq), SCMP_SYS(set_robust_list), SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask),
    SCMP_SYS(rt_sigreturn), SCMP_SYS(sigaltstack), SCMP_SYS(restart_syscall), SCMP_SYS(exit),
    SCMP_SYS(exit_group),
    /* The heap, clocks, and facts about this process. */
    SCMP_SYS(brk), SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday), SCMP_SYS(nanosleep),
    SCMP_SYS(clock_nanosleep), SCMP_SYS(getrandom), SCMP_SYS(sysinfo), SCMP_SYS(getpid),
    SCMP_SYS(gettid), SCMP_SYS(geteuid)};

/* Not F_SETOWN, for one, which has signals sent to any process. */
static const int file_controls[] = {F_GETFD,  F_GETFL,     F_GETLK,    F_SETLK,
                                    F_SETLKW, F_OFD_GETLK, F_OFD_SETLK};

/* Takes 0 or a negative error number, as libseccomp returns. */
static void check(int result)
{
    if (result < 0) {
        fprintf(stderr, "a replay must be confined with seccomp, which fails on this host: %s\n",
                strerror(-result));
        _exit(EXIT_FAILURE);
    }
}

static const char *sealed(const char *path)
{
    for (int which = 0; which < PATH_COUNT; which++) {
        if (!strcmp(path, PATH_OF(which))) {
            return PATH_OF(which);
        }
    }
    return path;
}

/* SQLite asks to create even the side files that exist. */
static int open_sealed(const char *path, int flags, int mode G_GNUC_UNUSED)
{
    return openat(AT_FDCWD, sealed(path), (flags & O_ACCMODE) | OPEN_FLAGS);
}

static int unlink_sealed(const char *path)
{
    return unlinkat(AT_FDCWD, sealed(path), 0);
}

static void seal_paths(const char *recording_path)
{
    sqlite3_vfs *files = sqlite3_vfs_find(NULL);
    size_t size = PATHS_END - PATHS_START;
    char full[PATH_MAX] = "";

    if (mmap(PATH_OF(0), size, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != PATH_OF(0)) {
        check(-ENOMEM);
    }
    /* If this fails, SQLite's own open does too, and that is reported. */
    files->xFullPathname(files, recording_path, files->mxPathname + 1, full);
    for (int which = 0; which < PATH_COUNT; which++) {
        g_strlcpy(PATH_OF(which), full, PATH_MAX);
        g_strlcat(PATH_OF(which), suffixes[which], PATH_MAX);
    }
    check(mprotect(PATH_OF(0), size, PROT_READ) ? -errno : 0);
    files->xSetSystemCall(files, "open", (sqlite3_syscall_ptr)open_sealed);
    files->xSetSystemCall(files, "unlink", (sqlite3_syscall_ptr)unlink_sealed);
}

#define ALLOW_IF(call, ...)                                                                        \
    do {                                                                                           \
        const struct scmp_arg_cmp all[] = {__VA_ARGS__};                                           \
                                                                                                   \
        check(                                                                                     \
            seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SCMP_SYS(call), ARRAY_SIZE(all), all)); \
    } while (0)

static void allow_own_files(scmp_filter_ctx filter)
{
    for (int which = 0; which < PATH_COUNT; which++) {
        ALLOW_IF(openat, SCMP_A1(SCMP_CMP_EQ, (uintptr_t)PATH_OF(which), 0),
                 SCMP_A2(SCMP_CMP_MASKED_EQ, (uint32_t)~O_ACCMODE, OPEN_FLAGS));
    }
    /* The rollback of a commit whose writer was killed ends with this. */
    ALLOW_IF(unlinkat, SCMP_A1(SCMP_CMP_EQ, (uintptr_t)PATH_OF(JOURNAL), 0));
    for (size_t i = 0; i < ARRAY_SIZE(file_controls); i++) {
        ALLOW_IF(fcntl, SCMP_A1(SCMP_CMP_EQ, file_controls[i], 0));
    }
}

static void allow_memory_above_paths(scmp_filter_ctx filter)
{
    const struct scmp_arg_cmp above = SCMP_A0(SCMP_CMP_GE, PATHS_END, 0);

    ALLOW_IF(mmap, SCMP_A3(SCMP_CMP_MASKED_EQ, MAP_FIXED, 0));
    ALLOW_IF(mmap, above);
    ALLOW_IF(munmap, above);
    ALLOW_IF(mprotect, above);
    ALLOW_IF(mremap, above, SCMP_A3(SCMP_CMP_LE, MREMAP_MAYMOVE, 0));
    ALLOW_IF(madvise, above, SCMP_A2(SCMP_CMP_LT, MADV_HWPOISON, 0));
}

void bw_sandbox_enter(const char *recording_path)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));

    check(filter ? 0 : -ENOSYS);
    seal_paths(recording_path);
    check(seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, true));
    /* Before Linux 5.16, a filter would also turn on a slow defence against Spectre. */
    seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, true);
    for (size_t i = 0; i < ARRAY_SIZE(harmless); i++) {
        check(seccomp_rule_add(filter, SCMP_ACT_ALLOW, harmless[i], 0));
    }
    allow_own_files(filter);
    allow_memory_above_paths(filter);
    ALLOW_IF(tgkill, SCMP_A0(SCMP_CMP_EQ, getpid(), 0));
    check(seccomp_load(filter));
    seccomp_release(filter);
}
