#include "engine/qemu.h"

#include "engine/debug/conditions.h"
#include "engine/machine/clock.h"
#include "engine/machine/mmu/walk.h"
#include "engine/machine/tcg/state.h"
#include "engine/play/file/failure.h"

/* GDB compiles no loops, and no packet holds this many operations. */
#define MOST_OPERATIONS 65536
#define STACK_SIZE 128

/* clang-format off */
enum {
    OP_ADD = 0x02, OP_SUB, OP_MUL, OP_DIV_SIGNED, OP_DIV_UNSIGNED, OP_REM_SIGNED, OP_REM_UNSIGNED,
    OP_LSH, OP_RSH_SIGNED, OP_RSH_UNSIGNED,
    OP_LOG_NOT = 0x0e, OP_BIT_AND, OP_BIT_OR, OP_BIT_XOR, OP_BIT_NOT, OP_EQUAL, OP_LESS_SIGNED,
    OP_LESS_UNSIGNED, OP_EXT, OP_REF8, OP_REF16, OP_REF32, OP_REF64,
    OP_IF_GOTO = 0x20, OP_GOTO, OP_CONST8, OP_CONST16, OP_CONST32, OP_CONST64, OP_REG, OP_END,
    OP_DUP, OP_POP, OP_ZERO_EXT, OP_SWAP,
    OP_PICK = 0x32, OP_ROT,
};
/* clang-format on */

typedef struct Evaluation {
    const BwCondition *condition;
    const uint8_t *code;
    size_t code_size, next;
    uint64_t stack[STACK_SIZE];
    size_t depth;
    bool failed;
} Evaluation;

static uint64_t fail(Evaluation *e)
{
    e->failed = true;
    return 0;
}

static uint64_t fetch(Evaluation *e, unsigned size)
{
    if (e->next + size > e->code_size) {
        return fail(e);
    }
    e->next += size;
    return ldn_be_p(e->code + e->next - size, size);
}

static uint64_t pick(Evaluation *e, size_t below_top)
{
    return below_top < e->depth ? e->stack[e->depth - 1 - below_top] : fail(e);
}

static uint64_t pop(Evaluation *e)
{
    return e->depth ? e->stack[--e->depth] : fail(e);
}

static void push(Evaluation *e, uint64_t value)
{
    if (e->depth == STACK_SIZE) {
        fail(e);
    } else {
        e->stack[e->depth++] = value;
    }
}

static uint64_t read_register(Evaluation *e, uint64_t number)
{
    GBytes *state = bw_state_save();
    BW_DEFER(g_bytes_unref, state);
    BwRegisterPlace place = {0};

    if (number < e->condition->register_count) {
        place = e->condition->registers[number];
    }
    if (place.offset == BW_PLACE_OF_PC) {
        return bw_linear(bw_env->eip);
    }
    if (!is_power_of_2(place.size) || place.size > 8 ||
        (size_t)place.offset + place.size > g_bytes_get_size(state)) {
        return fail(e);
    }
    return ldn_le_p((const uint8_t *)g_bytes_get_data(state, NULL) + place.offset, place.size);
}

static uint64_t read_memory(Evaluation *e, uint64_t vaddr, unsigned size)
{
    GByteArray *found = g_byte_array_new();
    BW_DEFER(g_byte_array_unref, found);

    bw_read_memory(vaddr, size, false, found);
    return found->len == size ? ldn_le_p(found->data, size) : fail(e);
}

static uint64_t extend(Evaluation *e, bool with_sign)
{
    uint64_t bits = fetch(e, 1), value = pop(e);

    if (!bits || bits >= 64) {
        return bits ? value : fail(e);
    }
    return with_sign ? (uint64_t)sextract64(value, 0, bits) : extract64(value, 0, bits);
}

static uint64_t combine(Evaluation *e, unsigned op)
{
    uint64_t b = pop(e), a = pop(e);
    bool divides = b && !(a == (uint64_t)INT64_MIN && b == UINT64_MAX);

    switch (op) {
    case OP_ADD:
        return a + b;
    case OP_SUB:
        return a - b;
    case OP_MUL:
        return a * b;
    case OP_DIV_SIGNED:
        return divides ? (uint64_t)((int64_t)a / (int64_t)b) : fail(e);
    case OP_DIV_UNSIGNED:
        return b ? a / b : fail(e);
    case OP_REM_SIGNED:
        return divides ? (uint64_t)((int64_t)a % (int64_t)b) : fail(e);
    case OP_REM_UNSIGNED:
        return b ? a % b : fail(e);
    case OP_LSH:
        return b < 64 ? a << b : fail(e);
    case OP_RSH_SIGNED:
        return b < 64 ? (uint64_t)((int64_t)a >> b) : fail(e);
    case OP_RSH_UNSIGNED:
        return b < 64 ? a >> b : fail(e);
    case OP_BIT_AND:
        return a & b;
    case OP_BIT_OR:
        return a | b;
    case OP_BIT_XOR:
        return a ^ b;
    case OP_EQUAL:
        return a == b;
    case OP_LESS_SIGNED:
        return (int64_t)a < (int64_t)b;
    case OP_LESS_UNSIGNED:
        return a < b;
    default:
        return fail(e);
    }
}

/* Sends the top of the stack `count - 1` places down. */
static void sink(Evaluation *e, size_t count)
{
    uint64_t top = pick(e, 0);

    if (e->depth < count) {
        fail(e);
        return;
    }
    for (size_t i = e->depth - 1; i > e->depth - count; i--) {
        e->stack[i] = e->stack[i - 1];
    }
    e->stack[e->depth - count] = top;
}

static void jump(Evaluation *e, bool taken)
{
    size_t target = fetch(e, 2);

    e->next = taken ? target : e->next;
}

static void operate(Evaluation *e, unsigned op)
{
    switch (op) {
    case OP_LOG_NOT:
        return push(e, !pop(e));
    case OP_BIT_NOT:
        return push(e, ~pop(e));
    case OP_EXT:
    case OP_ZERO_EXT:
        return push(e, extend(e, op == OP_EXT));
    case OP_REF8 ... OP_REF64:
        return push(e, read_memory(e, pop(e), 1 << (op - OP_REF8)));
    case OP_CONST8 ... OP_CONST64:
        return push(e, fetch(e, 1 << (op - OP_CONST8)));
    case OP_REG:
        return push(e, read_register(e, fetch(e, 2)));
    case OP_IF_GOTO:
    case OP_GOTO:
        return jump(e, op == OP_GOTO || pop(e));
    case OP_DUP:
    case OP_PICK:
        return push(e, pick(e, op == OP_PICK ? fetch(e, 1) : 0));
    case OP_POP:
        return (void)pop(e);
    case OP_SWAP:
    case OP_ROT:
        return sink(e, op == OP_ROT ? 3 : 2);
    default:
        return push(e, combine(e, op));
    }
}

bool bw_condition_holds(const BwCondition *condition, size_t size)
{
    Evaluation e = {.condition = condition};
    size_t header = sizeof(*condition);

    if (size < header || (header += condition->register_count * sizeof(BwRegisterPlace)) > size) {
        return true;
    }
    e.code = (const uint8_t *)condition + header;
    e.code_size = size - header;
    for (unsigned count = 0; count < MOST_OPERATIONS && !e.failed; count++) {
        unsigned op = fetch(&e, 1);

        if (op == OP_END) {
            return pop(&e) || e.failed;
        }
        operate(&e, op);
    }
    return true;
}
