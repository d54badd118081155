#include "engine/qemu.h"

#include <poll.h>
#include <sys/syscall.h>

#include "engine/process/cache.h"
#include "engine/process/watchdog.h"

#define TICK_MS 250
#define SETTING "BACKWALK_INTERVAL_SECONDS"
/* An interval replays in 0.1 s. A condition on a hot breakpoint takes some hundred times that. */
#define DEFAULT_SECONDS 300

/* Opened at the start, since a confined replay can open neither. */
static int parent_process, own_sizes;
static int parent_socket;
static unsigned grace;
static uint64_t most_bytes = UINT64_MAX, most_seconds;
/* Each piece of work has a number of its own, and 0 means none. */
static uint64_t work;

static void check_time(void)
{
    static uint64_t seen;
    static clock_t since;

    if (!seen || qatomic_read(&work) != seen) {
        seen = qatomic_read(&work);
        since = clock();
    } else if ((uint64_t)(clock() - since) / CLOCKS_PER_SEC >= most_seconds) {
        fprintf(stderr, "one interval takes over %" PRIu64 " s; " SETTING " sets that limit\n",
                most_seconds);
        _exit(EXIT_FAILURE);
    }
}

static void check_memory(void)
{
    char sizes[128] = "";
    uint64_t pages, most = qatomic_read(&most_bytes);

    if (qatomic_read(&work) && pread(own_sizes, sizes, sizeof(sizes) - 1, 0) > 0 &&
        sscanf(sizes, "%*u %" SCNu64, &pages) == 1 && pages * qemu_real_host_page_size() > most) {
        fprintf(stderr, "the replay takes over %" PRIu64 " MiB of memory\n", most / MiB);
        _exit(EXIT_FAILURE);
    }
}

static void *watch(void *opaque G_GNUC_UNUSED)
{
    /*
     * A fork of the parent would keep the socket open. Before Linux 5.3 there is only the socket.
     */
    struct pollfd ends[] = {
        {.fd = parent_socket},
        {.fd = parent_process, .events = POLLIN},
    };

    while (poll(ends, ARRAY_SIZE(ends), TICK_MS) <= 0) {
        check_time();
        check_memory();
    }
    shutdown(parent_socket, SHUT_RD);
    sleep(grace);
    _exit(EXIT_FAILURE);
}

void bw_watchdog_start(int socket, unsigned grace_seconds)
{
    static QemuThread thread;

    parent_socket = socket;
    parent_process = syscall(SYS_pidfd_open, getppid(), 0);
    own_sizes = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    grace = grace_seconds;
    most_seconds = g_ascii_strtoull(getenv(SETTING) ?: "", NULL, 10) ?: DEFAULT_SECONDS;
    qemu_thread_create(&thread, "watchdog", watch, NULL, QEMU_THREAD_DETACHED);
}

void bw_watchdog_cap_memory(uint64_t ram_size)
{
    /* RAM, a log that fills it, the caches, and a long read. A recording can claim any RAM. */
    uint64_t needed = 2 * ram_size + bw_cache_size + 2 * GiB;

    qatomic_set(&most_bytes, MIN(needed, qemu_get_host_physmem() / 8 * 7));
}

void bw_watchdog_begin_work(void)
{
    static uint64_t count;

    qatomic_set(&work, ++count);
}

void bw_watchdog_end_work(void)
{
    qatomic_set(&work, 0);
}
