/*
 * smudge DEVICE NAME: writes, zeros and discards parts of a disk, with requests that overlap while
 * they are in flight. After each round it reads the disk back, and prints "NAME=CRC32".
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/fs.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SIZE (256 << 10)
#define LONGEST (32 << 10)
#define IN_FLIGHT 10
#define ROUNDS 4

static _Alignas(4096) uint32_t buffers[IN_FLIGHT][LONGEST / 4];
static _Alignas(4096) uint8_t whole[SIZE];

static void check(int is_well, const char *what)
{
    if (!is_well) {
        perror(what);
        exit(1);
    }
}

static uint32_t crc32_of(const uint8_t *bytes, size_t size)
{
    uint32_t table[256], crc = ~0u;

    for (uint32_t i = 0; i < 256; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++) {
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xedb88320 : 0);
        }
    }
    while (size--) {
        crc = crc >> 8 ^ table[(crc ^ *bytes++) & 255];
    }
    return ~crc;
}

/* An offset and a size. */
static void choose(uint64_t range[2], unsigned unit)
{
    range[1] = (1 + random() % (LONGEST / unit)) * unit;
    range[0] = random() % ((SIZE - range[1]) / unit) * unit;
}

static void write_at_once(int disk, aio_context_t context)
{
    struct iocb requests[IN_FLIGHT], *list[IN_FLIGHT];
    struct io_event results[IN_FLIGHT];
    uint64_t range[2];

    for (int i = 0; i < IN_FLIGHT; i++) {
        choose(range, 512);
        for (size_t word = 0; word < range[1] / 4; word++) {
            buffers[i][word] = random();
        }
        requests[i] = (struct iocb){.aio_lio_opcode = IOCB_CMD_PWRITE,
                                    .aio_fildes = disk,
                                    .aio_buf = (uintptr_t)buffers[i],
                                    .aio_offset = range[0],
                                    .aio_nbytes = range[1]};
        list[i] = &requests[i];
    }
    check(syscall(SYS_io_submit, context, IN_FLIGHT, list) == IN_FLIGHT, "io_submit");
    check(syscall(SYS_io_getevents, context, IN_FLIGHT, IN_FLIGHT, results, NULL) == IN_FLIGHT,
          "io_getevents");
}

int main(int argc, char **argv)
{
    int disk = argc == 3 ? open(argv[1], O_RDWR | O_DIRECT) : -1;
    aio_context_t context = 0;
    uint64_t range[2];

    check(disk >= 0 && !syscall(SYS_io_setup, IN_FLIGHT, &context), "open");
    for (int round = 0; round < ROUNDS; round++) {
        write_at_once(disk, context);
        choose(range, 512);
        check(!ioctl(disk, BLKZEROOUT, range), "BLKZEROOUT");
        choose(range, round % 2 ? 512 : 4096);
        /* Not every drive can. */
        ioctl(disk, BLKDISCARD, range);
        check(pread(disk, whole, SIZE, 0) == SIZE, "read");
        printf("%s=%08x\n", argv[2], crc32_of(whole, SIZE));
        fflush(stdout);
        /* The terminal sends the line before the next round begins. */
        ioctl(STDOUT_FILENO, TCSBRK, 1);
    }
    return 0;
}
