/* A loop whose counter lies in its own page of code, and that patches itself now and then. */
#include "job.h"

static uint64_t result;

uint64_t count_in_code(uint64_t rounds);

/* clang-format off */
__asm__(".text\n"
        ".balign 4096\n"
        "count_in_code:\n"
        "    xor %eax, %eax\n"
        "1:  incq counter(%rip)\n"
        "    test $63, %dil\n"
        "    jnz 2f\n"
        "    xorb $1, addend(%rip)\n"
        "2:  add $0, %rax\n"
        "addend = . - 1\n"
        "    dec %rdi\n"
        "    jnz 1b\n"
        "    add counter(%rip), %rax\n"
        "    ret\n"
        ".balign 64\n"
        "counter:\n"
        "    .quad 0\n");
/* clang-format on */

static void prepare(void)
{
}

static void work(void)
{
    result = count_in_code(128ul * COUNT);
}

static bool is_right(void)
{
    return result == (128ul + 64) * COUNT;
}
