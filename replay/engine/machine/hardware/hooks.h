/*
 * What QEMU's translator and its FPU helpers ask about the CPU that made a KVM recording. With no
 * traits, as in a software recording, a file of format 1 or a plain emulator, they are stock.
 */
#pragma once

struct X86Access;

/* The numbers are bits of the fact `host_traits`. */
typedef enum BwTrait {
    /* The recorder has probed its host, so the other bits mean something. */
    BW_PROBED,
    /* It follows the manuals where TCG does not. An emulated host may be TCG itself. */
    BW_BY_THE_MANUAL,
    BW_HAS_TZCNT,
    BW_HAS_LZCNT,
    /* A 32-bit BSF or BSR of 0 leaves the upper half of its destination alone too. */
    BW_SCAN_KEEPS_REGISTER,
    /* A 32-bit push of a segment register writes only two bytes. */
    BW_PUSHES_SHORT_SELECTORS,
    /* What it keeps of an x87 instruction that raises no exception. */
    BW_KEEPS_X87_OPCODE,
    BW_KEEPS_X87_OPERAND,
    BW_KEEPS_X87_SELECTORS,
    BW_FXSAVES_X87_POINTERS,
    BW_ALIGNS_SHA_OPERANDS,
    /* From here on, one for each instruction set in host_cpu.c. */
    BW_FIRST_INSTRUCTION_SET = 16,
} BwTrait;

extern uint64_t bw_host_traits;
#define BW_HOST(trait) (bw_host_traits >> (trait)&1)

/* host_cpu.c. The instruction sets in a feature word that run whatever CPUID tells the guest. */
uint32_t bw_host_instruction_sets(unsigned word);

/* An instruction whose result the host's CPU is asked for. Its registers are not a part of it. */
typedef struct BwForm {
    /* 1 for 0F, 2 for 0F38, 3 for 0F3A. The prefix is 0 to 3 for none, 66, F3 and F2. */
    uint8_t map, prefix, opcode, immediate;
    bool vex, wide, ymm;
} BwForm;

typedef enum BwDestination {
    BW_TO_INTEGER,
    BW_TO_FLAGS,
    BW_TO_MMX,
    BW_TO_XMM,
    BW_TO_YMM
} BwDestination;

/* sse.c. Returns the `plan` that the helpers take. */
uint32_t bw_plan_for(BwForm form, BwDestination destination);

/* x87.c. `opcode` is the low three bits of the first byte, and then the ModRM byte. */
bool bw_x87_waits(unsigned opcode);
bool bw_x87_takes_memory_form(unsigned opcode);

/* x87_images.c. The translator sets this to whether the next FXSAVE or the like has REX.W. */
extern uint32_t bw_x87_image_is_wide;
/* The part of such an image from the opcode to the pointers. */
void bw_x87_save_pointers(struct X86Access *access, uint64_t image);
void bw_x87_restore_pointers(struct X86Access *access, uint64_t image);
void bw_check_mxcsr(uint32_t value, uintptr_t ra);
