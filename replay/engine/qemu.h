/* The parts of QEMU that the engine uses. Each C file of a higher layer includes this first. */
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

#include "engine/format/base.h"

G_STATIC_ASSERT(BW_UNSURE_FLAGS == (CC_O | CC_S | CC_Z | CC_A | CC_P | CC_C | RF_MASK | IOPL_MASK));

/* Static in QEMU, and exported by the patches. */
TranslationBlock *tb_htable_lookup(CPUState *cpu, vaddr pc, uint64_t cs_base, uint32_t flags,
                                   uint32_t cflags);
void tb_add_jump(TranslationBlock *tb, int n, TranslationBlock *tb_next);
void tb_jmp_unlink(TranslationBlock *dest);
int cpu_unwind_data_from_tb(TranslationBlock *tb, uintptr_t host_pc, uint64_t *data);
