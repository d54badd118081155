#include "engine/qemu.h"

#include "engine/encryption/blocks.h"
#include "engine/process/key.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/wal.h"

#define FILE_PAGE (bw_key ? BW_STORED_PAGE : BW_DATABASE_PAGE)
/* SQLite's own default. Each move waits for the disk. */
#define FRAMES_PER_MOVE 1000
/* Backwalk's own reads take milliseconds. */
#define READER_WARNING_NS (2 * NANOSECONDS_PER_SECOND)
#define FLUSH_MS 1000

/* How many bytes the mark has. In a mixed file, only some pages of a move have arrived. */
enum { BEHIND = 1, MIXED = 2 };

static const char *name;
/* Closing it would drop SQLite's locks on the file. */
static int file = -1;
/* Whether all that was committed is in the file itself. */
static bool is_whole = true;
static bool is_held;
static QemuThread flusher;
static QemuSemaphore closing;

static void mark(int bytes)
{
    off_t size = lseek(file, 0, SEEK_END);

    /* Unlike a write, this cannot harm a page that another program has just moved there. */
    if (size > 0 && size % FILE_PAGE < bytes) {
        posix_fallocate(file, size, bytes - size % FILE_PAGE);
    }
}

static void note_progress(int moved, int frames)
{
    static int last_moved;
    static int64_t since_ns;

    if (is_whole || moved != last_moved || !since_ns) {
        last_moved = moved;
        since_ns = is_whole ? 0 : get_clock();
    } else if (!is_held && get_clock() - since_ns > READER_WARNING_NS) {
        is_held = true;
        fprintf(stderr,
                "%s-wal has grown to %d MB, since another program keeps a read transaction open on "
                "the recording; it shrinks again when that ends\n",
                name, (int)((int64_t)frames * FILE_PAGE / 1000000));
    }
}

/* It does not wait for readers. If there is one, the next commit tries again. */
static bool empty_log(sqlite3 *db)
{
    int result;

    sqlite3_busy_timeout(db, 0);
    result = sqlite3_wal_checkpoint_v2(db, "main", SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    sqlite3_busy_timeout(db, BW_WRITER_BUSY_MS);
    return result == SQLITE_OK;
}

static int after_commit(void *opaque G_GNUC_UNUSED, sqlite3 *db, const char *schema, int frames)
{
    int moved = 0, result;

    is_whole = false;
    if (frames < FRAMES_PER_MOVE && !is_held) {
        return SQLITE_OK;
    }
    mark(MIXED);
    result = sqlite3_wal_checkpoint_v2(db, schema, SQLITE_CHECKPOINT_PASSIVE, &frames, &moved);
    is_whole = result == SQLITE_OK && moved == frames;
    if (!is_whole) {
        mark(MIXED);
    }
    /* A full disk is no reader's doing, and the next commit reports it. */
    if (result == SQLITE_OK) {
        note_progress(moved, frames);
    }
    if (is_held && is_whole && empty_log(db)) {
        is_held = false;
    }
    return SQLITE_OK;
}

static void flush(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);

    if (descriptor >= 0) {
        fsync(descriptor);
        close(descriptor);
    }
}

/* Bounds what a power cut loses. A commit that waited for the disk would hold the guest up. */
static void *flush_regularly(void *opaque G_GNUC_UNUSED)
{
    g_autofree char *log = g_strconcat(name, "-wal", NULL), *folder = g_path_get_dirname(name);

    flush(folder);
    while (qemu_sem_timedwait(&closing, FLUSH_MS)) {
        flush(log);
    }
    return NULL;
}

void bw_wal_open(sqlite3 *db, const char *path)
{
    name = path;
    file = open(path, O_WRONLY | O_CLOEXEC);
    /* A large commit makes the log long, and this shortens it again. */
    bw_writer_check(sqlite3_exec(db, "PRAGMA journal_size_limit = 33554432", NULL, NULL, NULL));
    sqlite3_wal_hook(db, after_commit, NULL);
    qemu_sem_init(&closing, 0);
    qemu_thread_create(&flusher, "flusher", flush_regularly, NULL, QEMU_THREAD_JOINABLE);
}

void bw_wal_before_commit(void)
{
    if (file >= 0) {
        mark(BEHIND);
    }
}

void bw_wal_close(void)
{
    if (!name) {
        return;
    }
    qemu_sem_post(&closing);
    qemu_thread_join(&flusher);
    /* The last commit has failed, so SQLite had nothing to move, and has left the mark. */
    if (is_whole && ftruncate(file, QEMU_ALIGN_DOWN(lseek(file, 0, SEEK_END), FILE_PAGE))) {
        bw_writer_fail(g_strdup_printf("cannot write: %s", strerror(errno)));
    }
    close(file);
}
