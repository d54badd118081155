#include "engine/format/landmark.h"

#define PRIME 65521
#define GOLDEN_RATIO 0x9e3779b97f4a7c15

static inline uint32_t landmark_without(const uint64_t *regs, uint64_t ignored)
{
    uint32_t plain = 0, weighted = 0;

    /* Register i is in i + 1 of the partial sums, which is its weight. */
#pragma GCC unroll 16
    for (int i = BW_GENERAL_REGISTERS - 1; i >= 0; i--) {
        plain += (regs[i] & ~ignored) * GOLDEN_RATIO >> 48;
        weighted += plain;
    }
    return plain % PRIME | weighted % PRIME << 16;
}

uint32_t bw_landmark(const uint64_t *regs, uint64_t ignored)
{
    /* Every event has one, so the usual case gets code of its own. */
    return ignored ? landmark_without(regs, ignored) : landmark_without(regs, 0);
}

uint32_t bw_untimed_landmark(const uint64_t *regs)
{
    return bw_landmark(regs, BW_UNSURE_FLAGS);
}

const char *bw_landmark_culprit(uint32_t one, uint32_t other)
{
    static const char *const names[BW_GENERAL_REGISTERS] = {
        "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi",
        "r8",  "r9",  "r10", "r11", "r12", "r13", "r14", "r15",
    };
    uint32_t plain = ((one & 0xffff) + 2 * PRIME - (other & 0xffff)) % PRIME;
    uint32_t weighted = ((one >> 16) + 2 * PRIME - (other >> 16)) % PRIME;

    for (unsigned i = 0; plain && i < BW_GENERAL_REGISTERS; i++) {
        if (plain * (i + 1) % PRIME == weighted) {
            return names[i];
        }
    }
    return NULL;
}
