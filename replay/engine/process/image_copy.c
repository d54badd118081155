#include "engine/qemu.h"

#include "block/block.h"
#include "qemu/memalign.h"
#include "qobject/qdict.h"
#include "system/block-backend.h"
#include "system/system.h"

#include "engine/process/image_copy.h"

#define PIECE (4 * MiB)
#define BLOCK (4 * KiB)

enum { CANNOT_READ = 1, CANNOT_WRITE };

static G_NORETURN void fail(int status, const char *message)
{
    fprintf(stderr, "%s\n", message);
    _exit(status);
}

static void write_all(int output, const uint8_t *data, int64_t start, int64_t size)
{
    if (size &&
        (lseek(output, start, SEEK_SET) < 0 || qemu_write_full(output, data, size) < size)) {
        fail(CANNOT_WRITE, strerror(errno));
    }
}

static void write_all_but_zeros(int output, const uint8_t *data, int64_t start, int64_t size)
{
    int64_t first = 0;

    for (int64_t at = 0; at < size; at += BLOCK) {
        if (buffer_is_zero(data + at, MIN(BLOCK, size - at))) {
            write_all(output, data + first, start + first, at - first);
            first = MIN(at + BLOCK, size);
        }
    }
    write_all(output, data + first, start + first, size - first);
}

static void copy(BlockBackend *image, int64_t size, int output)
{
    uint8_t *data = qemu_memalign(BLOCK, PIECE);

    for (int64_t at = 0, run = 0; at < size; at += run) {
        int status = bdrv_block_status_above(blk_bs(image), NULL, at, size - at, &run, NULL, NULL);

        for (int64_t done = 0; status >= 0 && !(status & BDRV_BLOCK_ZERO) && done < run;
             done += PIECE) {
            int64_t piece = MIN(PIECE, run - done);

            if ((status = MIN(blk_pread(image, at + done, piece, data, 0), 0)) == 0) {
                write_all_but_zeros(output, data, at + done, piece);
            }
        }
        if (status < 0) {
            fail(CANNOT_READ, strerror(-status));
        }
    }
}

void bw_copy_image(const char *path, const char *format, uint64_t size, int output)
{
    QDict *options = qdict_new();
    BlockBackend *image;
    Error *error = NULL;

    qemu_init_subsystems();
    qemu_init_main_loop(&error_fatal);
    signal(SIGXFSZ, SIG_IGN);
    if (*format) {
        qdict_put_str(options, "driver", format);
    }
    if (!(image = blk_new_open(path, NULL, options, 0, &error))) {
        fail(CANNOT_READ, error_get_pretty(error));
    }
    if (blk_getlength(image) == (int64_t)size) {
        copy(image, size, output);
    }
    printf("%" PRId64 "\n", blk_getlength(image));
    fflush(stdout);
    _exit(EXIT_SUCCESS);
}
