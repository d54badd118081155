/*
 * Chooses what the binary is:
 *
 *   engine record-tcg CACHE_MIB FILE CONTROL_FD CHECKPOINT_STEPS TEXT_COUNT TEXTS...
 *                     QEMU_ARGS...
 *   engine record-kvm, and then the same
 *   engine hunt, and then the same, with a SEED for CHECKPOINT_STEPS
 *   engine play FILE CHANNEL_FD CACHE_MIB
 *   engine copy-image PATH FORMAT SIZE OUTPUT_FD
 *   engine QEMU_ARGS...                                          a plain emulator
 *
 * For an encrypted file, `encrypted KEY_FD` comes before all other arguments.
 */
#include "engine/qemu.h"

#include "engine/hooks.h"
#include "engine/machine/driver.h"
#include "engine/machine/hardware/host_cpu.h"
#include "engine/machine/memory/jump_cache.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/tcg/steps.h"
#include "engine/play/board.h"
#include "engine/process/cache.h"
#include "engine/process/image_copy.h"
#include "engine/process/key.h"
#include "engine/process/sandbox.h"
#include "engine/record/hunt/hooks.h"
#include "engine/record/hunt/hunter.h"
#include "engine/record/recorder.h"
#include "engine/server/requests.h"

static const char *played_path;
static int channel_fd;

static char *accelerator(const char *cache_mib)
{
    bw_cache_size = g_ascii_strtoull(cache_mib, NULL, 10) * MiB;
    return g_strdup_printf("tcg,thread=single,tb-size=%" PRIu64, BW_CACHE_FOR_CODE / MiB);
}

void bw_parse_arguments(int *argc, char ***argv)
{
    static const char *player_arguments[] = {
        "engine", "-accel", NULL, "-machine", BW_BOARD, "-nodefaults", "-display", "none", NULL,
    };
    char **given = *argv;

    if (*argc > 3 && !strcmp(given[1], "encrypted")) {
        bw_key_expect(atoi(given[2]));
        given[2] = given[0];
        *argv = given += 2;
        *argc -= 2;
        /* A recorder first builds its machine, while its parent is still deriving the key. */
        if (!g_str_has_prefix(given[1], "record-")) {
            bw_key_receive();
        }
    }
    if (*argc >= 7 && (g_str_has_prefix(given[1], "record-") || !strcmp(given[1], "hunt"))) {
        int own = (strcmp(given[1], "hunt") ? bw_recorder_prepare : bw_hunter_prepare)(given + 3);

        bw_active = true;
        bw_on_hardware = !strcmp(given[1], "record-kvm");
        bw_tlb_model = bw_on_hardware ? BW_TLB_LOGGED : BW_TLB_FULL;
        /* With this variable, tests get a KVM recording's behaviour without KVM. */
        if (bw_on_hardware || getenv("BACKWALK_IMITATE_HOST")) {
            bw_host_adopt();
        }
        given[own + 2] = accelerator(given[2]);
        given[own + 1] = (char *)"-accel";
        given[own] = given[0];
        *argc -= own;
        *argv += own;
    } else if (*argc == 5 && !strcmp(given[1], "play")) {
        bw_active = true;
        played_path = given[2];
        channel_fd = atoi(given[3]);
        player_arguments[2] = accelerator(given[4]);
        *argc = ARRAY_SIZE(player_arguments) - 1;
        *argv = (char **)player_arguments;
    } else if (*argc == 6 && !strcmp(given[1], "copy-image")) {
        bw_copy_image(given[2], given[3], g_ascii_strtoull(given[4], NULL, 10), atoi(given[5]));
    }
}

/* QEMU has made its threads and read its own files, and the vCPU has not served a request yet. */
static void on_player_start(void *opaque G_GNUC_UNUSED, bool running, RunState state G_GNUC_UNUSED)
{
    if (running) {
        bw_sandbox_enter(played_path);
    }
}

void bw_vcpu_thread(CPUState *cpu)
{
    bw_jumps_init();
    bw_switch_to(bw_vcpu_add(cpu));
    if (played_path) {
        qemu_add_vm_change_state_handler(on_player_start, NULL);
        bw_serve(played_path, channel_fd);
    }
    if (bw_is_hunting) {
        bw_hunter_thread();
    }
    bw_recorder_thread();
}
