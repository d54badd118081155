/* The calls that the patches make from QEMU into the CPU, the MMU and memory. */
#pragma once

struct TCGLabel;
struct TCGOp;

/* True when the binary records or replays. */
extern bool bw_active;
/* True when the guest runs under KVM, or when it did and is now replayed. */
extern bool bw_on_hardware;

/* tcg/exceptions.c */
void bw_on_exception(int vector, int error_code);
/* Returns whether QEMU should reset the machine. */
bool bw_on_triple_fault(void);

/* clock.c */
void bw_on_unwind(void);
void bw_on_loop_exit(void);
/* Returns whether the store's instruction must start again in a block of its own. */
bool bw_on_code_write(void);

/* tcg/blocks.c */
const void *bw_next_block(CPUState *cpu);
int bw_block_length(int most);
bool bw_may_break_at(uint64_t pc);
bool bw_rep_may_loop(uint64_t pc);
/* Charges one step, unless the operand of the returned subtraction is changed. NULL never stops. */
struct TCGOp *bw_gen_charge(struct TCGLabel *stop);

/* memory/jump_cache.c */
void bw_jumps_doubt(void);
void bw_jumps_doubt_page(uint64_t address);
void bw_jumps_forget(void);

/* vcpu.c. Whether a test has asked to invert the flags that an instruction leaves undefined. */
extern bool bw_scrambles_flags;
/* What FXSAVE stores as MXCSR_MASK. AMD's CPUs have one more bit than TCG. */
extern uint32_t bw_mxcsr_mask;

/* tcg/inputs.c. The MSR hooks return whether they carried the instruction out. */
uint32_t bw_port_read(uint32_t port, unsigned size, uintptr_t ra);
void bw_port_write(uint32_t port, unsigned size, uint32_t value, uintptr_t ra);
uint64_t bw_read_tsc(uintptr_t ra);
uint64_t bw_read_random(uintptr_t ra);
uint64_t bw_read_cr8(uintptr_t ra);
void bw_cpuid(uintptr_t ra);
bool bw_read_msr(uintptr_t ra);
bool bw_write_msr(uintptr_t ra);

/* mmu/translate.c */
bool bw_tlb_fill(uint64_t address, int access, int mmu_idx, bool probe, uintptr_t ra);

/* mmu/invalidate.c */
void bw_invlpg(uint64_t address);
/* The bits that the engine adds to those that TCG supports, in one of QEMU's feature words. */
uint64_t bw_pcid_features(int word);
/* For a MOV to a control register. It may raise #GP, and returns whether it made the write. */
bool bw_write_control(int reg, uint64_t value, uintptr_t ra);
void bw_before_control_write(int reg, uint64_t value);
/* Returns false if QEMU must flush its whole soft TLB. */
bool bw_flush_for_new_root(void);

/* memory/map.c */
MemoryRegion *bw_cpu_memory(void);

/* memory/ram.c */
void bw_on_first_write(uint64_t offset);
/* Returns whether the page's next store must be trapped too. */
bool bw_on_trapped_store(uint64_t offset, unsigned size);

/* tcg/watched_pages.c. Flags are BP_MEM_READ and BP_MEM_WRITE. */
int bw_page_watch_flags(uint64_t vaddr, uint64_t paddr);
void bw_on_watched_access(uint64_t vaddr, uint64_t paddr, unsigned size, int flags, uintptr_t ra);
