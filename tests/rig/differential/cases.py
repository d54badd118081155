"""Makes a seeded case of a form: some instructions that lead up to it, its operands and its state.

A portable case has only what the manuals of both vendors define, or what the engine takes from the
host's CPU. The others also have what AMD's and Intel's CPUs may each do in their own way.
"""

import re
import struct
from dataclasses import dataclass, field

from .forms import Form

# As in tests/guests/differential/cases.h. The state's parts are given by their first words.
DATA, CASES, OUTPUT = 0x1000000, 0x1200000, 0x3000000
HOLE, READ_ONLY, WINDOW = DATA + 0x1000, DATA + 0x2000, DATA + 0xC00
LAYOUT = struct.Struct("<48sQ6B2x16s16Q")
VECTOR, FAULT_PAGE, RIP, FLAGS, REGISTERS, LEGACY, UPPER, MEMORY = 0, 1, 2, 3, 4, 20, 84, 116
RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI = range(REGISTERS, REGISTERS + 8)
XMM = LEGACY + 20
_STACK = WINDOW + 0x380

_FLAG_BITS = {"C": 0x1, "P": 0x4, "A": 0x10, "Z": 0x40, "S": 0x80, "O": 0x800}
# The first pattern that matches a form's text gives the flags that it may leave undefined.
_UNDEFINED_FLAGS = {
    r"(and|x?or|test) ": "A",
    r"i?mul ": "SZAP",
    r"i?div |sh[lr]d (WORD|.x)": "OSZAPC",
    r"bs[fr] ": "OSAPC",
    r"bt[src]? ": "OSZAP",
    r"[tl]zcnt ": "OSAP",
    r"(sh[lr]|sar) .*,1$": "A",
    r"(sh[lr]|sar) (BYTE|WORD|.[lx],)": "OAC",
    r"(sh[lr]d?|sar) ": "OA",
    r"r[oc][lr] .*,(cl|0x)": "O",
    r"(andn|bls\w+|bzhi) ": "AP",
    r"bextr ": "SAP",
    r"da[as]": "O",
    r"aa[as]": "OSZP",
    r"aa[md]": "OAC",
}
_STRINGS = "movs|cmps|scas|lods|stos"
_SHIFTS = "sh[lr]d?|sar|r[oc][lr]"
_LOCKABLE = "ad[dc]|s[ub]b|and|x?or|inc|dec|neg|not|bt[src]|xadd|cmpxchg.*"
_IMAGES = "f(nstenv|nsave|ldenv|rstor)w?|f?x(save|rstor)(64)?"
# These use registers as addresses or counts, which no earlier instruction may change.
_ALONE = f"{_STRINGS}|{_IMAGES}|xlat|bt[src]?|.*gather.*"
_LEADERS = (
    "ad[dc]|s[ub]b|cmp|inc|dec|neg|v?(add|sub|mul|div|sqrt|min|max|rcp)[ps][sd]|v?p(add|sub)[bwdq]"
    "|f(add|mul|sub|div|ld|st|xch|ld1|ldpi|sqrt|sin|com|rndint)p?"
)


def undefined_flags(form):
    letters = next((v for k, v in _UNDEFINED_FLAGS.items() if re.match(k, form.text)), "")
    return sum(_FLAG_BITS[letter] for letter in letters)


def family(form):
    if form.instruction_set == "fpu" or form.name == "fisttp":
        return "x87"
    if re.search(r"\bmm\d|emms|pi2", form.text):
        return "mmx"
    return "vector" if "mm" in form.text else "integer"


def can_lead(form):
    is_whole_register = form.operand == "register" and form.text[-1] != "h"
    return is_whole_register and re.fullmatch(_LEADERS, form.name)


@dataclass
class Case:
    form: Form
    seed: int
    is_portable: bool
    is_calm: bool
    style: int
    code: bytes = b""
    address: int = 0
    is_narrow: bool = False
    settings: dict[int, int] = field(default_factory=dict)

    def has_name(self, pattern):
        return re.fullmatch(pattern, self.form.name)

    def set_memory(self, address, value):
        if WINDOW <= address < HOLE:
            self.settings[MEMORY + (address - WINDOW) // 8] = value

    def packed(self, has_avx):
        values = [value % 2**64 for value in self.settings.values()]
        return LAYOUT.pack(
            self.code.ljust(48, b"\xcc"),
            self.seed,
            *(self.form.is_32_bit, self.style, self.is_calm, self.is_narrow, has_avx, len(values)),
            bytes(self.settings),
            *values,
            *[0] * (16 - len(values)),
        )


def _style(form, random):
    source = re.search(r"(?:cvtt?(..)2|([ps][sd])$|^f[^i].*([DQ])WORD)", form.name) or re.search(
        r"^f[^i].*([DQ])WORD", form.text
    )
    letter = source[source.lastindex][-1] if source else ""
    return {"s": 1, "D": 1, "d": 2, "Q": 2}.get(letter, 0) if random.random() < 0.9 else 0


def _choose_address(case, random):
    if case.has_name(_IMAGES):
        places = [WINDOW] * 6 + [HOLE, READ_ONLY, HOLE - 64] * (not case.is_portable)
        return random.choice(places)
    # A locked access across two cache lines can draw a signal.
    aligned = WINDOW + 0x100 + 64 * random.randrange(4)
    places = [aligned] * 3
    if not case.has_name(f"{_LOCKABLE}|xchg|v?ldmxcsr" + "|sha.*" * case.is_portable):
        places.append(aligned + random.randrange(64))
    is_plain = family(case.form) in ("integer", "vector") and not case.has_name(
        f"{_SHIFTS}|{_ALONE}|.*maskmov.*|bound|pop|arpl|vcvtps2ph"
    )
    if (is_plain or not case.is_portable) and not case.has_name(".*gather.*"):
        places.append(random.choice([HOLE, READ_ONLY]))
    if not case.is_portable and not case.has_name(f"{_LOCKABLE}|xchg|.*gather.*"):
        places += [HOLE - (1 << random.randrange(6))] * 2
    return random.choice(places)


def _set_image(case, random):
    """An image to load, with nothing in it that is reserved."""
    control, status = 0x37F | random.randrange(4) << 10, random.getrandbits(16) & 0x7F3F
    if case.has_name("f?x.*"):
        case.settings |= {RAX: random.randrange(8), RDX: 0}
        case.set_memory(case.address, control | status << 16 | random.randrange(256) << 32)
        case.set_memory(case.address + 24, random.getrandbits(16))
        for word in range(8):
            case.set_memory(case.address + 512 + 8 * word, 0 if word else random.randrange(8))
    elif case.is_portable:
        case.set_memory(case.address, control | status << (16 if case.form.prefix else 32))


def _set_operands(case, random, reg, index):
    """What the form needs in order to stay within the memory that is compared."""
    if case.has_name(f"{_STRINGS}|.*maskmov(q|dqu)"):
        near = WINDOW + 0x180 + random.randrange(64)
        case.settings |= {RSI: near, RDI: case.address, RCX: random.randrange(12)}
    elif case.has_name("xlat"):
        case.settings[RBX] = WINDOW
    elif case.has_name("bt[src]?") and case.form.fixed_reg is None and "[" in case.form.text:
        case.settings[REGISTERS + reg] = random.randrange(-1000, 1000)
    elif case.has_name("enter|leave"):
        case.settings[RBP] = _STACK - 0x80
    elif case.has_name("popf[wd]?"):
        case.set_memory(_STACK, random.getrandbits(12) & 0xCD5)
    elif case.has_name("v?ldmxcsr"):
        case.set_memory(case.address, random.getrandbits(16) | (random.random() < 0.2) << 20)
    elif case.has_name("fldcw") and case.is_portable:
        case.address &= ~7
        case.set_memory(case.address, 0x37F | random.randrange(4) << 10)
    elif case.has_name(".*gather.*"):
        for word in (
            XMM + 2 * index,
            XMM + 2 * index + 1,
            UPPER + 2 * index,
            UPPER + 2 * index + 1,
        ):
            is_dword = "gatherd" in case.form.name
            case.settings[word] = random.randrange(64) | is_dword * random.randrange(64) << 32
    elif case.has_name(_IMAGES):
        _set_image(case, random)
    elif case.has_name("cmpxchg.*") and random.random() < 0.5:
        case.settings |= {RAX: 5, RDX: 0}
        case.set_memory(case.address, 5)
        case.set_memory(case.address + 8, 0)


def _immediate(case, random):
    if case.has_name("j.*|call|loop.*"):
        return b"\1\0\0\0"
    if case.has_name("enter"):
        return bytes([random.randrange(128), 0, random.randrange(4)])
    first = random.choice(
        [0, 1, random.randrange(40), random.randrange(256), random.randrange(256)]
    )
    if case.has_name("aam") and case.is_portable:
        first = first or 10
    elif case.has_name("v?cmp[ps][sd]"):
        first %= 32 if case.form.vex else 8
    elif case.has_name("v?round.*|vcvtps2ph|v?pcmp.str.*") and case.is_portable:
        first %= {"r": 16, "c": 8, "p": 128}[case.form.name.removeprefix("v")[0]]
    return bytes([first]) + random.randbytes(7)


def make_case(form, number, random, leaders, is_portable):
    """`number` is its place among the cases, and `leaders` are forms that may come before it."""
    case = Case(
        form, random.getrandbits(63) + 1, is_portable, random.random() < 0.4, _style(form, random)
    )
    case.address = _choose_address(case, random)
    # Vendors differ in whether an instruction that changes nothing clears a register's upper half.
    case.is_narrow = form.is_32_bit or (
        is_portable and not form.wide and bool(case.has_name(f"{_SHIFTS}|cmpxchg|bs[fr]|xchg"))
    )
    # And in what an exception leaves of the switch to MMX, and of the x87's environment.
    case.is_calm |= is_portable and bool(case.has_name(f".*pi2?.*|{_IMAGES}|fldcw"))
    case.settings[RSP] = _STACK
    count = 8 if form.is_32_bit else 16
    reg, rm, third = (random.randrange(count) for _ in range(3))
    index = 4
    if case.has_name(".*gather.*"):
        reg, third, index = random.sample(range(8), 3)
    elif case.has_name("bt[src]?"):
        reg %= 3
    if family(form) == "x87":
        reg, rm = reg % 8, rm % (7 if case.is_calm else 8)
    _set_operands(case, random, reg, index)
    offset = random.randrange(-128, 128)
    if form.operand == "memory":
        case.settings[RBX] = case.address - offset
    if not case.has_name(_ALONE) and (form.is_32_bit or not case.is_narrow):
        for leader in random.choices(leaders, k=random.randrange(3)):
            case.code += leader.encoded(
                *random.choices(range(3), k=3), immediate=random.randbytes(4)
            )
    if case.has_name(_LOCKABLE) and re.match(r"\w+ \w+ PTR", form.text) and random.random() < 0.3:
        case.code += b"\xf0"
    address = bytes([0x44, index << 3 | 3, offset % 256])
    case.code += form.encoded(reg, rm, third, address, _immediate(case, random))
    if case.has_name("ret"):
        case.set_memory(_STACK, CASES + number * LAYOUT.size + 40)
    return case
