#include "engine/qemu.h"

#include "engine/machine/hardware/native.h"

#define STUB_SIZE 8
#define X87_STUBS_PER_BYTE (64 + 8)
#define RET 0xc3
#define ARITHMETIC_FLAGS (CC_O | CC_S | CC_Z | CC_A | CC_P | CC_C)
#define DEFAULT_MXCSR 0x1f80

/* clang-format off */
asm(".pushsection .text\n"
    ".macro stub bytes:vararg\n"
    "    .byte \\bytes\n"
    "    .balign 8, 0xc3\n"
    ".endm\n"
    /* 3E stands for no prefix. */
    ".macro legacy prefix, wide, rest:vararg\n"
    "    stub (0xf2f3663e >> (8 * \\prefix)) & 0xff, 0x40 | \\wide << 3, 0x0f, \\rest\n"
    ".endm\n"
    ".macro vex map, prefix, wide, ymm, source, rest:vararg\n"
    "    stub 0xc4, 0xe0 | \\map, (\\wide << 7) | ((15 - \\source) << 3) | (\\ymm << 2) | \\prefix, \\rest\n"
    ".endm\n"
    ".macro each_immediate count, line:vararg\n"
    "    .set .Limmediate, 0\n"
    "    .rept \\count\n"
    "        \\line, .Limmediate\n"
    "        .set .Limmediate, .Limmediate + 1\n"
    "    .endr\n"
    ".endm\n"
    ".balign 8\n"
    "native_stubs:\n"
    ".irp prefix, 0, 1, 2, 3\n"
    "    .irp opcode, 0x2a, 0x2c, 0x2d, 0x2e, 0x2f, 0x51, 0x52, 0x53, 0x58, 0x59, 0x5a, 0x5b, 0x5c, "
                     "0x5d, 0x5e, 0x5f, 0x7c, 0x7d, 0xd0, 0xe6\n"
    "        .irp wide, 0, 1\n"
    "            legacy \\prefix, \\wide, \\opcode, 0xc2\n"
    "            vex 1, \\prefix, \\wide, 0, 0, \\opcode, 0xc2\n"
    "            vex 1, \\prefix, \\wide, 1, 0, \\opcode, 0xc2\n"
    "        .endr\n"
    "    .endr\n"
    /* Comparisons. */
    "    each_immediate 8, legacy \\prefix, 0, 0xc2, 0xc2\n"
    "    each_immediate 32, vex 1, \\prefix, 0, 0, 0, 0xc2, 0xc2\n"
    "    each_immediate 32, vex 1, \\prefix, 0, 1, 0, 0xc2, 0xc2\n"
    ".endr\n"
    /* Rounding, and dot products. */
    ".irp opcode, 0x08, 0x09, 0x0a, 0x0b, 0x40, 0x41\n"
    "    .set .Lcount, 16 << (\\opcode >> 4)\n"
    "    each_immediate .Lcount, legacy 1, 0, 0x3a, \\opcode, 0xc2\n"
    "    each_immediate .Lcount, vex 3, 1, 0, 0, 0, \\opcode, 0xc2\n"
    "    each_immediate .Lcount, vex 3, 1, 0, 1, 0, \\opcode, 0xc2\n"
    ".endr\n"
    /* F16C and FMA. */
    ".irp ymm, 0, 1\n"
    "    vex 2, 1, 0, \\ymm, 0, 0x13, 0xc2\n"
    "    each_immediate 8, vex 3, 1, 0, \\ymm, 0, 0x1d, 0xd0\n"
    "    .irp row, 0x90, 0xa0, 0xb0\n"
    "        .irp column, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
    "            vex 2, 1, 0, \\ymm, 1, \\row+\\column, 0xc2\n"
    "            vex 2, 1, 1, \\ymm, 1, \\row+\\column, 0xc2\n"
    "        .endr\n"
    "    .endr\n"
    ".endr\n"
    /* SHLD, SHRD and BSWAP of AX. */
    "legacy 1, 0, 0xa5, 0xd0\n"
    "legacy 1, 0, 0xad, 0xd0\n"
    "legacy 1, 0, 0xc8\n"
    /* The register forms of each first byte, and then its memory forms with [rdi]. */
    "native_x87_stubs:\n"
    ".irp first, 0xd8, 0xd9, 0xda, 0xdb, 0xdc, 0xdd, 0xde, 0xdf\n"
    "    .set .Lmodrm, 0xc0\n"
    "    .rept 64\n"
    "        stub \\first, .Lmodrm\n"
    "        .set .Lmodrm, .Lmodrm + 1\n"
    "    .endr\n"
    "    .irp operation, 0, 1, 2, 3, 4, 5, 6, 7\n"
    "        stub \\first, (\\operation << 3) | 7\n"
    "    .endr\n"
    ".endr\n"
    "native_stubs_end:\n"
    ".popsection");
/* clang-format on */

__attribute__((visibility("hidden"))) extern const uint8_t native_stubs[][STUB_SIZE],
    native_x87_stubs[][STUB_SIZE], native_stubs_end[][STUB_SIZE];

static volatile sig_atomic_t end;

static void on_signal(int number, siginfo_t *info G_GNUC_UNUSED, void *context)
{
    greg_t *rip = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];

    if (*rip >= (greg_t)native_stubs && *rip < (greg_t)native_stubs_end) {
        end = number == SIGFPE ? BW_NATIVE_FAULTED : BW_NATIVE_UNKNOWN;
        /* The last byte of each stub is a RET. */
        *rip |= STUB_SIZE - 1;
    } else {
        signal(number, SIG_DFL);
        raise(number);
    }
}

static void prepare(void)
{
    static bool catches_signals;

    if (!catches_signals) {
        struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};

        sigaction(SIGFPE, &action, NULL);
        sigaction(SIGILL, &action, NULL);
        catches_signals = true;
    }
    end = BW_NATIVE_DONE;
}

unsigned bw_native_stub(BwForm form)
{
    bool is_fma = form.map == 2 && form.opcode >= 0x96;
    bool writes_rm = form.map == 3 ? form.opcode == 0x1d : !form.vex && form.opcode >> 4 == 0xa;
    uint8_t wanted[STUB_SIZE], *out = wanted;

    memset(wanted, RET, sizeof(wanted));
    if (form.vex) {
        *out++ = 0xc4;
        *out++ = 0xe0 | form.map;
        *out++ = form.wide << 7 | (15 - is_fma) << 3 | form.ymm << 2 | form.prefix;
    } else {
        *out++ = 0xf2f3663e >> 8 * form.prefix;
        *out++ = 0x40 | form.wide << 3;
        *out++ = 0x0f;
        if (form.map == 3) {
            *out++ = 0x3a;
        }
    }
    *out++ = form.opcode;
    if (form.opcode != 0xc8) {
        *out++ = writes_rm ? 0xd0 : 0xc2;
    }
    if (form.map == 3 || form.opcode == 0xc2) {
        *out = form.immediate;
    }
    for (unsigned i = 0; (uintptr_t)native_stubs[i] < (uintptr_t)native_x87_stubs; i++) {
        if (!memcmp(native_stubs[i], wanted, STUB_SIZE)) {
            return i;
        }
    }
    return BW_NO_STUB;
}

/* The compiler may keep values in the 128 bytes below the stack pointer. */
#define CALL_STUB(before)                                                                          \
    "lea -128(%%rsp), %%rsp;" before "call *%[stub]; pushf; pop %[flags]; lea 128(%%rsp), %%rsp;"
#define ALL_XMM                                                                                    \
    "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",       \
        "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"
#define RUN_BETWEEN(load, store)                                                                   \
    asm volatile(                                                                                  \
        load "ldmxcsr (%[mxcsr]);" CALL_STUB("") "stmxcsr (%[mxcsr]); ldmxcsr (%[usual]);" store   \
        : "+a"(registers->rax), [flags] "=&r"(registers->flags)                                    \
        : "c"(registers->rcx), "d"(registers->rdx), [stub] "r"(native_stubs[stub]),                \
          [v] "r"(registers->vectors), [mxcsr] "r"(&registers->mxcsr), [usual] "r"(&usual)         \
        : "memory", "cc", ALL_XMM)
#define LOAD_XMM "movups (%[v]), %%xmm0; movups 64(%[v]), %%xmm2;"
#define LOAD_MMX "movq (%[v]), %%mm0; movq 64(%[v]), %%mm2;"

BwNativeEnd bw_native_run(unsigned stub, bool to_mmx, BwNativeRegisters *registers)
{
    static const uint32_t usual = DEFAULT_MXCSR;
    bool is_vex = stub != BW_NO_STUB && native_stubs[stub][0] == 0xc4;

    if (stub == BW_NO_STUB || (is_vex && !__builtin_cpu_supports("avx"))) {
        return BW_NATIVE_UNKNOWN;
    }
    prepare();
    /* Any other bit could make LDMXCSR fault. */
    registers->mxcsr &= 0xffff;
    if (is_vex) {
        RUN_BETWEEN("vmovups (%[v]), %%ymm0; vmovups 32(%[v]), %%ymm1; vmovups 64(%[v]), %%ymm2;",
                    "vmovups %%ymm0, (%[v]); vzeroupper");
    } else if (to_mmx) {
        RUN_BETWEEN(LOAD_XMM LOAD_MMX, "movq %%mm0, (%[v]); emms");
    } else if (native_stubs[stub][3] == 0x2a) {
        RUN_BETWEEN(LOAD_XMM LOAD_MMX, "movups %%xmm0, (%[v]); emms");
    } else {
        RUN_BETWEEN(LOAD_XMM, "movups %%xmm0, (%[v])");
    }
    return end;
}

BwNativeEnd bw_native_run_x87(unsigned opcode, X86LegacyXSaveArea *image, uint8_t operand[10],
                              uint64_t *flags)
{
    unsigned modrm = opcode & 0xff, form = modrm >= 0xc0 ? modrm - 0xc0 : 64 + (modrm >> 3 & 7);
    /* Room for the largest operand of any stub, which is FNSAVE's. */
    uint8_t memory[108] = {0};

    prepare();
    memcpy(memory, operand, 10);
    image->mxcsr = DEFAULT_MXCSR;
    *flags &= ARITHMETIC_FLAGS;
    asm volatile(
        "fxrstor64 (%[image]);" CALL_STUB("push %[flags]; popf;") "fxsave64 (%[image]); fninit"
        : [flags] "+&r"(*flags)
        : [stub] "r"(native_x87_stubs[(opcode >> 8 & 7) * X87_STUBS_PER_BYTE + form]),
          [image] "r"(image), "D"(memory)
        : "rax", "memory", "cc", ALL_XMM);
    *flags &= ARITHMETIC_FLAGS;
    memcpy(operand, memory, 10);
    return end;
}
