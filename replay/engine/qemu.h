/* The parts of QEMU that the engine uses, and the one CPU. Every engine file includes this first.
 */
#pragma once

#include "qemu/osdep.h"

#include "accel/tcg/internal-common.h"
#include "accel/tcg/internal-target.h"
#include "accel/tcg/tb-context.h"
#include "accel/tcg/tb-hash.h"
#include "accel/tcg/tb-internal.h"
#include "cpu.h"
#include "exec/address-spaces.h"
#include "exec/cputlb.h"
#include "exec/exec-all.h"
#include "exec/page-protection.h"
#include "exec/ram_addr.h"
#include "exec/tb-flush.h"
#include "qapi/error.h"
#include "qemu/cutils.h"
#include "qemu/error-report.h"
#include "qemu/madvise.h"
#include "qemu/main-loop.h"
#include "qemu/range.h"
#include "qemu/rcu.h"
#include "qemu/units.h"
#include "system/cpus.h"
#include "system/runstate.h"
#include "target/i386/tcg/helper-tcg.h"
#include "tcg/insn-start-words.h"
#include "tcg/tcg.h"

#include "engine/hooks.h"

#define BW_PAGE_BITS 12
#define BW_PAGE_SIZE ((uint64_t)1 << BW_PAGE_BITS)
#define BW_PAGE_OF(address) ((uint64_t)(address) & ~(BW_PAGE_SIZE - 1))
#define BW_IN_PAGE(address) ((uint64_t)(address) & (BW_PAGE_SIZE - 1))

/*
 * The flags that differ between CPUs: those that an instruction may leave undefined, and RF. And
 * IOPL, since without nested paging Intel's run real mode as virtual-8086 mode, with an IOPL of 3.
 */
#define BW_UNSURE_FLAGS ((uint64_t)(CC_O | CC_S | CC_Z | CC_A | CC_P | CC_C | RF_MASK | IOPL_MASK))

extern CPUState *bw_cpu;
extern CPUX86State *bw_env;

/* Static in QEMU, and exported by the patches. */
TranslationBlock *tb_htable_lookup(CPUState *cpu, vaddr pc, uint64_t cs_base, uint32_t flags,
                                   uint32_t cflags);
void tb_add_jump(TranslationBlock *tb, int n, TranslationBlock *tb_next);
void tb_jmp_unlink(TranslationBlock *dest);
int cpu_unwind_data_from_tb(TranslationBlock *tb, uintptr_t host_pc, uint64_t *data);
