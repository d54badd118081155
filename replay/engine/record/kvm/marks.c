#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/landmark.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/mmu/walk.h"
#include "engine/machine/tcg/state.h"
#include "engine/record/file/log.h"
#include "engine/record/kvm/marked_pages.h"
#include "engine/record/kvm/marks.h"
#include "engine/record/kvm/progress.h"
#include "engine/record/kvm/registers.h"
#include "engine/record/kvm/vm.h"

#define LONGEST_INSTRUCTION 15

/* No ordinary code runs faster than NOPs do. The rest is a margin, for a clock that speeds up. */
static uint64_t likely_steps_in(int64_t ns)
{
    enum { NOPS = 500, ROUNDS = 20, TRIES = 5, MARGIN = 3, FLOOR = 100000 };
    static int64_t fastest_ns = INT64_MAX;
    static unsigned tries;

    for (; tries < TRIES; tries++) {
        int64_t start = get_clock();

        for (unsigned round = 0; round < ROUNDS; round++) {
            asm volatile(".rept %c0; nop; .endr" : : "i"(NOPS));
        }
        fastest_ns = MIN(fastest_ns, MAX(get_clock() - start, 1));
    }
    return ns * MARGIN * NOPS * ROUNDS / fastest_ns + FLOOR;
}

static void note_position(void)
{
    memcpy(bw_vcpu->kvm->last_mark.regs, bw_env->regs, sizeof(bw_vcpu->kvm->last_mark.regs));
    bw_vcpu->kvm->last_mark.rip = bw_env->eip;
}

void bw_kvm_marks_begin_interval(void)
{
    bw_marked_pages_begin_interval();
    note_position();
    bw_vcpu->kvm->last_mark.vector_hash = bw_vector_hash();
}

/* The length of the instruction at the PC if it is a rep with no iteration left, and else 0. */
static unsigned length_of_spent_rep(void)
{
    static const uint8_t prefixes[] = {0xf2, 0xf3, 0x66, 0x67, 0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65};
    bool wide = bw_env->hflags & HF_CS64_MASK, repeats = false, resized = false;
    g_autoptr(GByteArray) code = g_byte_array_new();
    unsigned at = 0, count_bits;
    uint8_t opcode;

    if ((uint16_t)bw_env->regs[R_ECX]) {
        return 0;
    }
    bw_read_memory(bw_linear(bw_env->eip), LONGEST_INSTRUCTION, false, code);
    for (; at < code->len && (memchr(prefixes, code->data[at], sizeof(prefixes)) ||
                              (wide && code->data[at] >> 4 == 4));
         at++) {
        repeats |= code->data[at] >= 0xf2;
        resized |= code->data[at] == 0x67;
    }
    opcode = at < code->len ? code->data[at] : 0;
    count_bits = wide ? 64 >> resized : !(bw_env->hflags & HF_CS32_MASK) == resized ? 32 : 16;
    if (!repeats || extract64(bw_env->regs[R_ECX], 0, count_bits) ||
        !(opcode >> 2 == 0x6c >> 2 || opcode >> 2 == 0xa4 >> 2 ||
          (opcode >= 0xaa && opcode <= 0xaf))) {
        return 0;
    }
    return at + 1;
}

/* KVM's emulator stays on a rep after its last iteration, which is a state that no replay has. */
static void finish_spent_rep(void)
{
    unsigned length = bw_cpu->halted ? 0 : length_of_spent_rep();

    if (length) {
        bw_env->eip += length;
        bw_env->eflags &= ~RF_MASK;
        bw_kvm_push_general();
    }
}

bool bw_kvm_mark(BwMarkKind kind, int64_t ran_ns)
{
    g_autoptr(GByteArray) data = NULL;
    BwMark mark = {.kind = kind,
                   .code_offset = UINT64_MAX,
                   .vector_hash = bw_vcpu->kvm->last_mark.vector_hash};
    uint64_t paddr;
    BwEvent event;

    if (!bw_kvm_pull_position() && kind != BW_MARK_SHUTDOWN) {
        return false;
    }
    finish_spent_rep();
    memcpy(mark.regs, bw_env->regs, sizeof(mark.regs));
    mark.rflags = cpu_compute_eflags(bw_env);
    mark.likely_steps = likely_steps_in(ran_ns);
    mark.cr3 = bw_env->cr[3];
    mark.pc = bw_linear(bw_env->eip);
    if (bw_translate(mark.pc, &paddr) && bw_map_find(paddr)) {
        mark.code_offset = bw_map_offset(paddr);
    }
    if (kind == BW_MARK_FORCED) {
        bw_kvm_pull_vectors();
        mark.vector_hash = bw_vector_hash();
    }
    if (bw_cpu->halted || bw_vcpu->kvm->last_mark.rip != bw_env->eip ||
        bw_vcpu->kvm->last_mark.vector_hash != mark.vector_hash ||
        memcmp(bw_vcpu->kvm->last_mark.regs, mark.regs, sizeof(mark.regs))) {
        bw_kvm_note_progress();
    }
    note_position();
    bw_vcpu->kvm->last_mark.vector_hash = mark.vector_hash;
    data = g_byte_array_append(g_byte_array_new(), (uint8_t *)&mark, sizeof(mark));
    if (kind == BW_MARK_FORCED && bw_log_has_begun()) {
        bw_marked_pages_append(data);
    }
    event = bw_event_here(BW_MARK, 0);
    event.value = ran_ns;
    event.data = data->data;
    event.size = data->len;
    bw_log_add(&event);
    return true;
}
