#include "engine/qemu.h"

#include <poll.h>

#include "engine/debug/run.h"
#include "engine/process/watchdog.h"
#include "engine/server/channel.h"

static int channel;

/* Whether the parent has sent anything since the request, which asks to cut a long run short. */
static bool is_interrupted(void)
{
    struct pollfd watched = {.fd = channel, .events = POLLIN};

    return poll(&watched, 1, 0) > 0;
}

void bw_channel_open(int fd)
{
    channel = fd;
    bw_run_poll_with(is_interrupted);
    bw_watchdog_start(fd, 0);
}

static void receive_all(void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = RETRY_ON_EINTR(read(channel, (uint8_t *)buffer + done, size - done));

        if (got <= 0) {
            _exit(EXIT_SUCCESS);
        }
        done += got;
    }
}

uint32_t bw_channel_receive(GByteArray *payload)
{
    BwHeader header;

    receive_all(&header, sizeof(header));
    g_byte_array_set_size(payload, header.size);
    receive_all(payload->data, header.size);
    return header.code;
}

static void send_all(const void *buffer, size_t size)
{
    if ((size_t)qemu_write_full(channel, buffer, size) != size) {
        _exit(EXIT_SUCCESS);
    }
}

void bw_channel_send(uint32_t status, const GByteArray *payload)
{
    BwHeader header = {status, payload->len};

    send_all(&header, sizeof(header));
    send_all(payload->data, payload->len);
}
