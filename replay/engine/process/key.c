#include "engine/qemu.h"

#include <sys/prctl.h>

#include "engine/encryption/keyring.h"
#include "engine/encryption/vfs.h"
#include "engine/process/key.h"

const BwKey *bw_key;

static BwKey key;
static int pipe_fd = -1;

static G_NORETURN void fail(void)
{
    fprintf(stderr, "cannot set up the encryption\n");
    _exit(EXIT_FAILURE);
}

void bw_key_expect(int fd)
{
    static const BwSqlite functions = {sqlite3_vfs_find, sqlite3_vfs_register,
                                       sqlite3_database_file_object, sqlite3_mprintf};

    /* A core file would hold the key and the guest's RAM, and QEMU may start other programs. */
    if (prctl(PR_SET_DUMPABLE, 0) || fcntl(fd, F_SETFD, FD_CLOEXEC) ||
        bw_vfs_register(&functions) ||
        sqlite3_vfs_register(sqlite3_vfs_find(BW_VFS_FOR_ENCRYPTED), true)) {
        fail();
    }
    pipe_fd = fd;
    bw_key = &key;
}

void bw_key_receive(void)
{
    if (pipe_fd < 0) {
        return;
    }
    if (RETRY_ON_EINTR(read(pipe_fd, &key, sizeof(key))) != sizeof(key) || !bw_keyring_add(&key)) {
        fail();
    }
    close(pipe_fd);
    pipe_fd = -1;
}
