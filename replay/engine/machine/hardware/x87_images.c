#include "engine/qemu.h"

#include "exec/cpu_ldst.h"
#include "target/i386/tcg/access.h"

#include "engine/machine/hardware/helpers.h"
#include "engine/machine/hardware/hooks.h"
#include "engine/machine/hardware/x87_images.h"

#define ERROR_SUMMARY 0x8080
#define RESERVED 0xffff0000
#define REGISTER_SIZE 10
#define AT(field) (image + offsetof(X86LegacyXSaveArea, field))

enum { CONTROL, STATUS, TAGS, IP, CS_AND_OPCODE, OPERAND, DS, FIELDS };
enum { VALID, ZERO, SPECIAL, EMPTY };

uint32_t bw_x87_image_is_wide;

static void set_control(CPUX86State *env, uint16_t control)
{
    cpu_set_fpuc(env, (control & 0x1f3f) | 0x40);
    env->fpus = (env->fpus & ~ERROR_SUMMARY) | (bw_x87_pending(env) ? ERROR_SUMMARY : 0);
}

static uint32_t selector(uint16_t value)
{
    return BW_HOST(BW_KEEPS_X87_SELECTORS) ? value : 0;
}

static unsigned tag_of(floatx80 value)
{
    unsigned exponent = value.high & 0x7fff;

    if (!exponent && !value.low) {
        return ZERO;
    }
    return exponent && exponent != 0x7fff && value.low >> 63 ? VALID : SPECIAL;
}

static void store_environment(CPUX86State *env, X86Access *access, uint64_t at, unsigned width)
{
    uint32_t fields[FIELDS] = {
        [CONTROL] = RESERVED | env->fpuc,
        [STATUS] = RESERVED | helper_fnstsw(env),
        [TAGS] = RESERVED,
        [IP] = env->fpip,
        [CS_AND_OPCODE] = selector(env->fpcs) | (env->fpop & 0x7ff) << 16,
        [OPERAND] = env->fpdp,
        [DS] = RESERVED | selector(env->fpds),
    };

    for (unsigned i = 0; i < 8; i++) {
        fields[TAGS] |= (env->fptags[i] ? EMPTY : tag_of(env->fpregs[i].d)) << 2 * i;
    }
    for (unsigned i = 0; i < FIELDS; i++, at += width) {
        width == 4 ? access_stl(access, at, fields[i]) : access_stw(access, at, fields[i]);
    }
}

static void load_environment(CPUX86State *env, X86Access *access, uint64_t at, unsigned width)
{
    uint32_t fields[FIELDS];

    for (unsigned i = 0; i < FIELDS; i++, at += width) {
        fields[i] = width == 4 ? access_ldl(access, at) : access_ldw(access, at);
    }
    env->fpstt = extract32(fields[STATUS], 11, 3);
    env->fpus = deposit32(fields[STATUS], 11, 3, 0);
    set_control(env, fields[CONTROL]);
    for (unsigned i = 0; i < 8; i++) {
        env->fptags[i] = extract32(fields[TAGS], 2 * i, 2) == EMPTY;
    }
    env->fpip = fields[IP];
    env->fpcs = fields[CS_AND_OPCODE];
    env->fpop = fields[CS_AND_OPCODE] >> 16 & 0x7ff;
    env->fpdp = fields[OPERAND];
    env->fpds = fields[DS];
}

static void move_registers(CPUX86State *env, X86Access *access, uint64_t at, bool stores)
{
    for (unsigned i = 0; i < 8; i++, at += REGISTER_SIZE) {
        floatx80 *value = &env->fpregs[(env->fpstt + i) % 8].d;

        if (stores) {
            access_stq(access, at, value->low);
            access_stw(access, at + 8, value->high);
        } else {
            value->low = access_ldq(access, at);
            value->high = access_ldw(access, at + 8);
        }
    }
}

bool bw_x87_move_image(CPUX86State *env, unsigned form, uint64_t address, bool is_32_bit,
                       uintptr_t ra)
{
    bool stores = form == BW_X87_FORM(0xd9, 6) || form == BW_X87_FORM(0xdd, 6);
    bool loads = form == BW_X87_FORM(0xd9, 4) || form == BW_X87_FORM(0xdd, 4);
    bool with_registers = form >= BW_X87_FORM(0xdd, 0);
    unsigned width = is_32_bit ? 4 : 2;
    X86Access access;

    if (form == BW_X87_FORM(0xd9, 5)) {
        set_control(env, cpu_lduw_data_ra(env, address, ra));
        return true;
    }
    if (!stores && !loads) {
        return false;
    }
    access_prepare(&access, env, address, FIELDS * width + with_registers * 8 * REGISTER_SIZE,
                   stores ? MMU_DATA_STORE : MMU_DATA_LOAD, ra);
    (stores ? store_environment : load_environment)(env, &access, address, width);
    if (with_registers) {
        move_registers(env, &access, address + FIELDS * width, stores);
    }
    if (stores && with_registers) {
        helper_fninit(env);
        env->fpop = 0;
    } else if (stores) {
        set_control(env, env->fpuc | BW_X87_EXCEPTIONS);
    }
    return true;
}

static uint64_t pointer(uint64_t offset, uint16_t segment)
{
    return bw_x87_image_is_wide ? offset : deposit64(offset, 32, 32, selector(segment));
}

void bw_x87_save_pointers(X86Access *access, uint64_t image)
{
    const CPUX86State *env = access->env;
    bool shown = BW_HOST(BW_FXSAVES_X87_POINTERS) || bw_x87_pending(env);

    access_stw(access, AT(fpop), shown ? env->fpop : 0);
    access_stq(access, AT(fpip), shown ? pointer(env->fpip, env->fpcs) : 0);
    access_stq(access, AT(fpdp), shown ? pointer(env->fpdp, env->fpds) : 0);
}

void bw_x87_restore_pointers(X86Access *access, uint64_t image)
{
    CPUX86State *env = access->env;
    uint64_t ip = access_ldq(access, AT(fpip)), operand = access_ldq(access, AT(fpdp));

    set_control(env, env->fpuc);
    env->fpop = access_ldw(access, AT(fpop)) & 0x7ff;
    env->fpip = bw_x87_image_is_wide ? ip : (uint32_t)ip;
    env->fpcs = bw_x87_image_is_wide ? 0 : ip >> 32;
    env->fpdp = bw_x87_image_is_wide ? operand : (uint32_t)operand;
    env->fpds = bw_x87_image_is_wide ? 0 : operand >> 32;
}
