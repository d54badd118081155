#include "engine/qemu.h"

#include "hw/boards.h"

#include "engine/machine/vcpu.h"
#include "engine/record/devices/tsc_rate.h"

#define PARAMETER "tsc_early_khz="
#define BZIMAGE_MAGIC_AT 0x202
#define MEASURING_US 20000
#define READINGS 16

typedef struct {
    int64_t ticks, ns;
} Reading;

static bool is_linux(const char *path)
{
    g_autoptr(GMappedFile) file = g_mapped_file_new(path, false, NULL);
    size_t size = file ? g_mapped_file_get_length(file) : 0;
    const char *image = size > BZIMAGE_MAGIC_AT + 4 ? g_mapped_file_get_contents(file) : NULL;

    return image && (!memcmp(image + BZIMAGE_MAGIC_AT, "HdrS", 4) ||
                     memmem(image, size, "Linux version ", strlen("Linux version ")));
}

/* The quickest of several, since the host may interrupt one. */
static Reading read_clocks(void)
{
    int64_t shortest = INT64_MAX;
    Reading best = {0};

    for (int i = 0; i < READINGS; i++) {
        Reading now = {cpu_get_host_ticks(), 0};
        int64_t took;

        now.ns = get_clock();
        took = cpu_get_host_ticks() - now.ticks;
        if (took < shortest) {
            shortest = took;
            best = now;
        }
    }
    return best;
}

/* The guest's TSC runs at the rate of the host's. */
static int64_t measure_khz(void)
{
    Reading start = read_clocks(), end;

    g_usleep(MEASURING_US);
    end = read_clocks();
    return (double)(end.ticks - start.ticks) * SCALE_MS / (end.ns - start.ns);
}

void bw_tell_linux_tsc_rate(MachineState *machine)
{
    char *given = machine->kernel_cmdline;

    if (bw_active && !strstr(given, PARAMETER) && is_linux(machine->kernel_filename)) {
        /* In front, since what follows a -- is for init. */
        machine->kernel_cmdline = g_strdup_printf(PARAMETER "%" PRId64 " %s", measure_khz(), given);
        g_free(given);
    }
}
