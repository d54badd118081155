/*
 * Carries out a list of paging operations, which a test writes to the file SCRIPT, and keeps what
 * each one read or which fault it raised. tests/rig/paging_script.py has the other side.
 */
#include "runtime.h"

enum { END, POKE, LINK_KERNEL, LOAD, STORE, FETCH, INVLPG, INVPCID, CR0, CR3, CR4, LOOK };

typedef struct Operation {
    uint64_t kind, operands[3];
} Operation;

typedef struct Outcome {
    uint64_t vector, value, cr2;
} Outcome;

__asm__(".pushsection .data; .balign 8; script: .incbin \"" SCRIPT "\"; .popsection");
extern const Operation script[];

Outcome outcomes[8192];
static Outcome *outcome = outcomes;
static void *resume[5];
static Entry *kernel_root;

__attribute__((noinline)) static void give_up(int vector, uintptr_t error)
{
    *outcome = (Outcome){vector, error, vector == 14 ? READ_CR(2) : 0};
    __builtin_longjmp(resume, 1);
}

/* The frame of the exception lies where the arguments of a function would. */
#define ON_FAULT(vector, has_error)                                                                \
    __attribute__((optimize("no-omit-frame-pointer"))) static void on_fault_##vector(void)         \
    {                                                                                              \
        give_up(vector, has_error ? (uintptr_t)__builtin_return_address(0) : 0);                   \
    }
ON_FAULT(6, 0)
ON_FAULT(13, 1)
ON_FAULT(14, 1)

/* The test stops here to compare the TLB and the tables with its own. */
__attribute__((noinline)) void look(void)
{
    __asm__ volatile("" : : : "memory");
}

__attribute__((noinline)) static void carry_out(const Operation *operation)
{
    uintptr_t first = operation->operands[0];

    switch (operation->kind) {
    case POKE:
        AT(Entry, first) = operation->operands[1];
        break;
    case LINK_KERNEL:
        for (unsigned i = 0; i < (PAGING <= 2 ? 2 : 1); i++) {
            AT(Entry, first + i * sizeof(Entry)) = kernel_root[i];
        }
        break;
    case LOAD:
        outcome->value = AT(uint32_t, first);
        break;
    case STORE:
        AT(uint32_t, first) = operation->operands[1];
        break;
    case FETCH:
        outcome->value = ((uint32_t(*)(void))first)();
        break;
    case INVLPG:
        invlpg(first);
        break;
    case INVPCID:
        __asm__ volatile("invpcid (%1), %0"
                         :
                         : "r"(first), "r"(&operation->operands[1])
                         : "memory");
        break;
    case CR0:
        WRITE_CR(0, first);
        break;
    case CR3:
        WRITE_CR(3, first);
        break;
    case CR4:
        WRITE_CR(4, first);
        break;
    case LOOK:
        look();
    }
}

void guest_main(void)
{
    static const Operation *operation = script;

    if (PAGING <= 3) {
        /* Small pages, so that the script may turn CR4.PSE off. It turns paging on by itself. */
        kernel_root = new_frame();
        for (uintptr_t page = 0; page < 0x800000; page += 0x1000) {
            *entry_for(kernel_root, page, 1) = page | P | RW;
        }
        /* EFER.NXE */
        __asm__ volatile("wrmsr" : : "c"(0xc0000080), "a"(0x800), "d"(0));
    } else {
        kernel_root = current_root();
    }
    set_handler(6, on_fault_6);
    set_handler(13, on_fault_13);
    set_handler(14, on_fault_14);
    for (; operation->kind != END; operation++, outcome++) {
        if (!__builtin_setjmp(resume)) {
            carry_out(operation);
        }
    }
}
