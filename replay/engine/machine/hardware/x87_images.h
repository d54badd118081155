/* The x87's control word and environment, as a real CPU loads and stores them. */
#pragma once

#define BW_X87_EXCEPTIONS 0x3f

/* The instruction's first byte and its operation, for the memory forms. */
#define BW_X87_FORM(first, operation) (((first)&7) << 3 | (operation))

/* The exceptions that have been raised and are not masked. */
static inline unsigned bw_x87_pending(const CPUX86State *env)
{
    return env->fpus & ~env->fpuc & BW_X87_EXCEPTIONS;
}

/* Carries out FLDCW, FLDENV, FNSTENV, FRSTOR or FNSAVE. False for any other form. */
bool bw_x87_move_image(CPUX86State *env, unsigned form, uint64_t address, bool is_32_bit,
                       uintptr_t ra);
