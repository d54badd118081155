#include "engine/qemu.h"

#include <sys/prctl.h>

#include "engine/encryption/keyring.h"
#include "engine/encryption/vfs.h"
#include "engine/process/key.h"

const BwKey *bw_key;

void bw_key_receive(int fd)
{
    static const BwSqlite functions = {sqlite3_vfs_find, sqlite3_vfs_register,
                                       sqlite3_database_file_object, sqlite3_mprintf};
    static BwKey key;

    /* A core file would hold the key and the guest's RAM. */
    if (prctl(PR_SET_DUMPABLE, 0) || RETRY_ON_EINTR(read(fd, &key, sizeof(key))) != sizeof(key) ||
        !bw_keyring_add(&key) || bw_vfs_register(&functions) ||
        sqlite3_vfs_register(sqlite3_vfs_find(BW_VFS_FOR_ENCRYPTED), true)) {
        fprintf(stderr, "cannot set up the encryption\n");
        _exit(EXIT_FAILURE);
    }
    close(fd);
    bw_key = &key;
}
