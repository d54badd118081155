#include "engine/qemu.h"

#include <dirent.h>

#include "engine/process/key.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/inbox.h"

#define HOST "host"
#define HEARTBEAT_NS (500 * SCALE_MS)

static char *path;
/* It is held open, so nobody can put a folder of theirs in its place. */
static DIR *folder;

static DIR *open_folder(void)
{
    return fdopendir(open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

static void remove_what_a_killed_recorder_left(void)
{
    DIR *stale = open_folder();

    for (struct dirent *entry; stale && (entry = readdir(stale));) {
        if (!strcmp(entry->d_name, HOST) || g_str_has_prefix(entry->d_name, "change-")) {
            unlinkat(dirfd(stale), entry->d_name, 0);
        }
    }
    g_clear_pointer(&stale, closedir);
    rmdir(path);
}

static bool name_host(void)
{
    g_autofree char *boot = NULL;
    int file = openat(dirfd(folder), HOST, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    g_file_get_contents("/proc/sys/kernel/random/boot_id", &boot, NULL, NULL);
    return file >= 0 && dprintf(file, "%s\n%s", g_get_host_name(), boot ?: "") > 0 && !close(file);
}

void bw_inbox_open(const char *recording)
{
    path = g_strconcat(recording, "-inbox", NULL);
    remove_what_a_killed_recorder_left();
    if (mkdir(path, 0700) || !(folder = open_folder()) || !name_host()) {
        bw_writer_fail(g_strdup_printf("cannot make %s: %s", path, strerror(errno)));
    }
}

static void beat(void)
{
    static int64_t last_ns;

    if (get_clock() - last_ns >= HEARTBEAT_NS) {
        last_ns = get_clock();
        utimensat(dirfd(folder), HOST, NULL, 0);
    }
}

static char *unsealed(const char *name, const GString *sealed)
{
    g_autofree char *script = g_malloc0(sealed->len);

    if (sealed->len < BW_SEAL_SIZE ||
        !bw_unseal(bw_key, name, strlen(name), (const uint8_t *)sealed->str,
                   sealed->len - BW_SEAL_SIZE, (uint8_t *)script)) {
        return NULL;
    }
    return g_steal_pointer(&script);
}

/* NULL if its sender has taken it back, or did not have the key. */
static char *read_script(const char *name)
{
    int file = openat(dirfd(folder), name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    g_autoptr(GString) script = NULL;
    char piece[16 * KiB];
    ssize_t size;

    if (file < 0) {
        return NULL;
    }
    script = g_string_new(NULL);
    while ((size = RETRY_ON_EINTR(read(file, piece, sizeof(piece)))) > 0) {
        g_string_append_len(script, piece, size);
    }
    close(file);
    if (size < 0) {
        return NULL;
    }
    return bw_key ? unsealed(name, script) : g_string_free(g_steal_pointer(&script), false);
}

static void serve(const char *name, bool (*apply)(const char *script))
{
    g_autofree char *script = read_script(name);
    g_autofree char *refused = g_strdup_printf("%.*s.refused", (int)strlen(name) - 4, name);

    if (script && apply(script)) {
        unlinkat(dirfd(folder), name, 0);
    } else if (!bw_writer_failure()) {
        renameat(dirfd(folder), name, dirfd(folder), refused);
    }
}

void bw_inbox_serve(bool (*apply)(const char *script))
{
    if (!folder) {
        return;
    }
    beat();
    rewinddir(folder);
    for (struct dirent *entry; !bw_writer_failure() && (entry = readdir(folder));) {
        if (g_str_has_suffix(entry->d_name, ".sql")) {
            serve(entry->d_name, apply);
        }
    }
}

void bw_inbox_close(void)
{
    if (folder) {
        unlinkat(dirfd(folder), HOST, 0);
        g_clear_pointer(&folder, closedir);
        rmdir(path);
    }
}
