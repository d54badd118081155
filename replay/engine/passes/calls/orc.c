#include "engine/qemu.h"

#include "engine/machine/vcpu.h"
#include "engine/passes/calls/orc.h"
#include "engine/passes/calls/peeking.h"

#define KNOWN_BITS 13
/* The list of a broken kernel may have no end. */
#define MOST_MODULES 1024

/* The rest is as in Linux's asm/orc_types.h and asm/ptrace.h. */
enum { REG_PREV_SP = 1, REG_BP = 4, REG_SP = 5, REG_BP_INDIRECT = 8, REG_SP_INDIRECT = 9 };
enum { TYPE_CALL, TYPE_REGS, TYPE_REGS_PARTIAL };
#define BP_IN_REGS (4 * 8)
#define IP_IN_REGS (16 * 8)
#define SP_AFTER_IP (3 * 8)

typedef struct QEMU_PACKED Entry {
    int16_t sp_offset, bp_offset;
    uint8_t registers, flags;
} Entry;

typedef struct Match {
    uint64_t ip, entry;
} Match;

typedef struct Frame {
    uint64_t pc, sp, bp;
    bool is_interrupted;
} Frame;

static BwOrcLayout orc;
/* Of the kernel's own code only, since modules come and go. */
static struct {
    uint64_t pc;
    Entry entry;
} known[1 << KNOWN_BITS];

void bw_orc_choose(const BwOrcLayout *layout)
{
    if (memcmp(&orc, layout, sizeof(orc))) {
        orc = *layout;
        memset(known, 0, sizeof(known));
    }
}

static uint64_t word(uint64_t vaddr)
{
    return bw_peek_number(vaddr, 8);
}

static uint64_t ip_at(uint64_t ips, uint64_t index)
{
    return ips + 4 * index + (int32_t)bw_peek_number(ips + 4 * index, 4);
}

/* The last entry at or below `pc`. There is none for an address beyond the table's last. */
static Match search(uint64_t ips, uint64_t entries, uint64_t count, uint64_t pc)
{
    uint64_t low = 0, high = count;

    if (!count || pc < ip_at(ips, 0) || pc > ip_at(ips, count - 1)) {
        return (Match){0};
    }
    while (high - low > 1) {
        uint64_t middle = (low + high) / 2;

        *(ip_at(ips, middle) <= pc ? &low : &high) = middle;
    }
    return (Match){ip_at(ips, low), entries + low * sizeof(Entry)};
}

/* Other modules can lie between the two parts of one, so the nearest entry counts. */
static Match search_modules(uint64_t pc)
{
    uint64_t link = orc.modules ? word(orc.modules) : 0;
    Match best = {0};

    for (unsigned i = 0; link && link != orc.modules && i < MOST_MODULES; i++, link = word(link)) {
        Match found = search(word(link + orc.module_ips), word(link + orc.module_entries),
                             bw_peek_number(link + orc.module_count, 4), pc);

        best = found.ip > best.ip ? found : best;
    }
    return best;
}

static Entry entry_for(uint64_t pc)
{
    unsigned index = pc * 0x9e3779b97f4a7c15 >> (64 - KNOWN_BITS);
    Entry entry = {0};
    Match found;

    if (known[index].pc == pc) {
        return known[index].entry;
    }
    if (!orc.count) {
        return (Entry){16, -16, REG_BP | REG_PREV_SP << 4, orc.call_type};
    }
    found = search(orc.ips, orc.entries, orc.count, pc);
    if (found.entry && bw_peek(found.entry, &entry, sizeof(entry)) == sizeof(entry)) {
        known[index].pc = pc;
        known[index].entry = entry;
    } else if ((found = search_modules(pc)).entry) {
        bw_peek(found.entry, &entry, sizeof(entry));
    }
    return entry;
}

static bool go_to_caller(Frame *frame)
{
    Entry entry = entry_for(frame->pc - !frame->is_interrupted);
    unsigned type = (entry.flags & (orc.call_type ? 7 : 3)) - orc.call_type;
    uint64_t top, bp = frame->bp;

    switch (entry.registers & 15) {
    case REG_SP:
        top = frame->sp + entry.sp_offset;
        break;
    case REG_BP:
        top = bp + entry.sp_offset;
        break;
    case REG_SP_INDIRECT:
        top = word(frame->sp) + entry.sp_offset;
        break;
    case REG_BP_INDIRECT:
        top = word(bp + entry.sp_offset);
        break;
    default:
        return false;
    }
    if (type == TYPE_CALL) {
        *frame = (Frame){word(top - 8), top, bp, false};
    } else if (type == TYPE_REGS || type == TYPE_REGS_PARTIAL) {
        uint64_t ip = top + (type == TYPE_REGS ? IP_IN_REGS : 0);

        *frame = (Frame){word(ip), word(ip + SP_AFTER_IP),
                         type == TYPE_REGS ? word(top + BP_IN_REGS) : bp, true};
    } else {
        return false;
    }
    if (entry.registers >> 4 == REG_PREV_SP || entry.registers >> 4 == REG_BP) {
        frame->bp = word((entry.registers >> 4 == REG_BP ? bp : top) + entry.bp_offset);
    }
    return true;
}

unsigned bw_orc_unwind(uint64_t pc, uint64_t stack[BW_DEEPEST_STACK])
{
    uint64_t sp = bw_env->regs[R_ESP];
    Frame frame = {word(sp), sp + 8, bw_env->regs[R_EBP], false};
    unsigned depth = 0;

    stack[depth++] = pc & INT64_MAX;
    while (depth < BW_DEEPEST_STACK && frame.pc >> 63) {
        stack[depth++] = frame.is_interrupted ? frame.pc & INT64_MAX : frame.pc;
        if (!go_to_caller(&frame)) {
            break;
        }
    }
    return depth;
}
