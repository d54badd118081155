// cc: -static -pthread
/* The meter's test: one thread sends packets while another collects, and the sums must agree. */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#define PACKETS 8
#define PACKET_SIZE 1500

static int meter;

static void *send_packets(void *unused)
{
    char packet[PACKET_SIZE];

    for (int number = 0; number < PACKETS; number++) {
        for (int i = 0; i < PACKET_SIZE; i += 10) {
            snprintf(packet + i, 10, "%d,%d", number, i);
        }
        if (write(meter, packet, sizeof(packet)) < 0) {
            err(2, "write");
        }
    }
    return unused;
}

static uint64_t collect(void)
{
    uint64_t bytes;

    if (read(meter, &bytes, sizeof(bytes)) < 0) {
        err(2, "read");
    }
    return bytes;
}

static void say(const char *text)
{
    puts(text);
    tcdrain(STDOUT_FILENO);
}

int main(void)
{
    uint64_t billed = 0;
    pthread_t sender;
    char line[80];

    if ((meter = open("/dev/meter", O_RDWR)) < 0) {
        err(2, "/dev/meter");
    }
    say("test starts");
    pthread_create(&sender, NULL, send_packets, NULL);
    for (int bill = 0; bill < 3; bill++) {
        for (int item = 0; item < 100; item++) {
            snprintf(line, sizeof(line), "item %d: %.2f", item, item * 0.07);
        }
        billed += collect();
    }
    pthread_join(sender, NULL);
    billed += collect();
    say(billed == PACKETS * PACKET_SIZE ? "test passed" : "test failed");
    return 0;
}
