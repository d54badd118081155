/* Runs the cases from its standard input on the host's CPU. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "cases.h"

static void on_signal(int number __attribute__((unused)), siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

    state.vector = registers[REG_TRAPNO];
    state.fault_page = state.vector == 14 ? (uintptr_t)info->si_addr >> 12 : 0;
    state.rip = registers[REG_RIP];
    registers[REG_RIP] = (greg_t)leave_case;
    registers[REG_CSGSFS] = (registers[REG_CSGSFS] & ~0xffffll) | USER_CS64;
}

int main(void)
{
    static const int signals[] = {SIGTRAP, SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    static char stack[1 << 18];
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};

    if (mmap((void *)DATA, MEMORY_END - DATA, PROT_READ | PROT_WRITE | PROT_EXEC,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED ||
        mprotect((char *)DATA + 4096, 4096, PROT_NONE) ||
        mprotect((char *)DATA + 8192, 4096, PROT_READ) ||
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof(stack)}, NULL) ||
        !fread((void *)CASES, 1, OUTPUT - CASES, stdin)) {
        perror("cannot set up the cases");
        return 1;
    }
    for (size_t i = 0; i < sizeof(signals) / sizeof(signals[0]); i++) {
        sigaction(signals[i], &action, NULL);
    }
    run_cases();
    return !fwrite((void *)OUTPUT, *(uint64_t *)OUTPUT, 1, stdout);
}
