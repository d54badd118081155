"""Finds the forms of instructions by having objdump name each encoding in the opcode maps."""

import itertools
import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

_CONDITION = "n?(?:[obesp]|be|a|ae|l|le|g|ge)"
# The mnemonics of each flag in /proc/cpuinfo. A VEX form is looked up without its "v" too.
_SETS = {
    "lm": "ad[dc]|s[ub]b|and|x?or|cmp|test|inc|dec|neg|not|i?mul|i?div|sh[lr]d?|sar|r[oc][lr]"
    "|bt[src]?|bs[fr]|bswap|xchg|xadd|cmpxchg(8b)?|mov|movabs|mov[sz]x|movsxd|lea|nop|pause|cbw"
    "|cwde?|cdqe?|cqo|c[lm]c|stc|cld|std|(push|pop)[af]?[wd]?|enter|leave|xlat|movs|cmps|scas|lods"
    f"|stos|(set|cmov|j){_CONDITION}|jmp|call|ret|loop(n?e)?|j[er]cxz|aa[asmd]|da[as]|bound|into"
    "|arpl|[lms]fence|clflush|prefetch(nta|t[012])|movnti",
    "fpu": "fi?(add|mul|subr?|divr?|com|ld|st)p?|fu?com(i|ip|p|pp)?|fcmovn?(b|e|be|u)|fxch|ffree"
    "|fchs|fabs|ftst|fxam|fld(1|l2t|l2e|pi|lg2|ln2|z|cw|envw?)|f2xm1|fyl2x(p1)?|fpa?tan|fxtract"
    "|fprem1?|f(in|de)cstp|fsqrt|fsin|fcos|fsincos|frndint|fscale|fbld|fbstp|fnop|fwait"
    "|fn(stcw|stsw|stenvw?|savew?|clex|init)|frstorw?|fx(save|rstor)(64)?",
    "sse2": "(add|sub|mul|div|min|max|sqrt|cmp)[ps][sd]|(rcp|rsqrt)[ps]s|u?comis[sd]"
    "|(andn?|x?or|shuf|unpck[lh]|movmsk|mov[aulh]|movnt)p[sd]|movs[sd]|mov(hl|lh)ps|mov[dq]"
    "|movdq[au]|movntd?q|movq2dq|movdq2q|maskmov(q|dqu)|cvtt?(p[sdi]|s[sdi]|dq)2(p[sdi]|s[sdi]|dq)"
    "|p(add|sub)(u?s)?[bwdq]|pandn?|px?or|pavg[bw]|pcmp(eq|gt)[bwd]|p(extr|insr)w|pmaddwd"
    "|p(min|max)(sw|ub)|pmovmskb|pmul(hu?w|lw|udq)|psadbw|pshuf(d|[lh]?w)|ps(ll|rl|ra)(w|d|d?q)"
    "|pack(sswb|ssdw|uswb)|punpck[lh](bw|wd|q?dq)|emms|(ld|st)mxcsr",
    "pni": "(addsub|hadd|hsub)p[sd]|lddqu|mov(d|sh|sl)dup|fisttp",
    "ssse3": "pabs[bwd]|palignr|ph(add|sub)(w|d|sw)|pmaddubsw|pmulhrsw|pshufb|psign[bwd]",
    "sse4_1": "blendv?p[sd]|dpp[sd]|(extract|insert)ps|movntdqa|mpsadbw|packusdw|pblend(vb|w)"
    "|pcmpeqq|p(extr|insr)[bdq]|phminposuw|p(min|max)(sb|sd|uw|ud)|pmov[sz]x..|pmul(dq|ld)|ptest"
    "|round[ps][sd]",
    "sse4_2": "crc32|pcmp[ei]str[im]q?|pcmpgtq",
    "sse4a": "extrq|insertq|movnts[sd]",
    "aes": "aes(enc|dec)(last)?|aesimc|aeskeygenassist",
    "pclmulqdq": "pclmulqdq",
    "sha_ni": "sha(1|256)(rnds[24]|msg[12]|nexte)",
    "avx": "vbroadcast(s[sd]|f128)|v(extract|insert|perm2)f128|vmaskmovp[sd]|vpermilp[sd]"
    "|vtestp[sd]|vzero(all|upper)|x(save|rstor)(64)?",
    "avx2": "v(broadcast|extract|insert|perm2)i128|vpblendd|vpbroadcast[bwdq]|vperm(d|q|p[sd])"
    "|vpmaskmov[dq]|vps(ll|rl|ra)v[dq]|vp?gather[dq](d|q|p[sd])",
    "fma": "vf(n?m(add|sub)|maddsub|msubadd)(132|213|231)[ps][sd]",
    "f16c": "vcvt(ph2ps|ps2ph)",
    "bmi1": "andn|bextr|bls(i|r|msk)|tzcnt",
    "bmi2": "bzhi|mulx|pdep|pext|(ror|sar|shl|shr)x",
    "abm": "lzcnt",
    "adx": "ad[co]x",
    "popcnt": "popcnt",
    "movbe": "movbe",
    "cx16": "cmpxchg16b",
    "lahf_lm": "[ls]ahf",
    "clflushopt": "clflushopt",
    "clwb": "clwb",
}
_PATTERNS = {flag: re.compile(names) for flag, names in _SETS.items()}

_PREFIXES = (b"", b"\x66", b"\xf3", b"\xf2")
_ESCAPES = (b"", b"\x0f", b"\x0f\x38", b"\x0f\x3a")
_SLOT = 16
_FIRST_MAP_WITH_MODRM = {
    *(opcode for opcode in range(0x40) if opcode & 7 < 4),
    *b"\x62\x63\x69\x6b\xc0\xc1\xc6\xc7\xd0\xd1\xd2\xd3\xf6\xf7\xfe\xff",
    *range(0x80, 0x90),
    *range(0xD8, 0xE0),
}
_SECOND_MAP_WITHOUT_MODRM = {0x77, 0xA0, 0xA1, 0xA8, 0xA9, *range(0x80, 0x90), *range(0xC8, 0xD0)}
# Where ModRM's middle field is a part of the opcode.
_GROUPS = (
    {*b"\x80\x81\x83\x8c\x8f\xc0\xc1\xc6\xc7\xf6\xf7\xfe\xff", *range(0xD0, 0xE0)},
    {*b"\x18\x1f\x71\x72\x73\xae\xba\xc7", *range(0x90, 0xA0)},
    {0xF3},
    set(),
)
# Prefixes, loads of segments, absolute addresses, system registers, and opcodes kept for hints.
_LEFT_OUT = (
    {*b"\x07\x0f\x17\x1f\x26\x2e\x36\x3e\x64\x65\x66\x67\x82\x8e\x9a\xa0\xa1\xa2\xa3\xc4\xc5\xea"}
    | {0xF0, 0xF2, 0xF3},
    {*b"\x0d\x0f\x38\x3a\xa1\xa9", *range(0x19, 0x1F), *range(0x20, 0x28)},
    set(),
    set(),
)


@dataclass(frozen=True)
class Form:
    """An encoding, apart from its choice of registers, its address and its immediate."""

    is_32_bit: bool
    map: int
    opcode: int
    prefix: int = 0
    wide: int = 0
    vex: bool = False
    ymm: int = 0
    has_third_register: bool = False
    operand: str = ""  # "memory", "register", or "" without ModRM
    fixed_reg: int | None = None
    fixed_rm: int | None = None
    immediate_size: int = 0
    text: str = ""
    name: str = ""
    instruction_set: str = ""

    def encoded(self, reg=1, rm=2, third=3, address=b"\x04\x23", immediate=b""):
        """`address` is the ModRM byte of a memory operand, without its middle, and what follows."""
        reg = reg if self.fixed_reg is None else self.fixed_reg
        rm = rm if self.fixed_rm is None else self.fixed_rm
        operand = {
            "memory": bytes([address[0] | (reg & 7) << 3]) + address[1:],
            "register": bytes([0xC0 | (reg & 7) << 3 | rm & 7]),
            "": b"",
        }[self.operand]
        high = (reg >> 3 << 2 if self.operand else 0) | (rm >> 3) * (self.operand == "register")
        if self.vex:
            last = self.wide << 7 | (15 - third * self.has_third_register) << 3 | self.ymm << 2
            head = bytes([0xC4, (7 - high) << 5 | self.map, last | self.prefix])
        else:
            rex = self.wide << 3 | high
            head = _PREFIXES[self.prefix] + bytes([0x40 | rex] if rex else []) + _ESCAPES[self.map]
        return head + bytes([self.opcode]) + operand + immediate[: self.immediate_size]


def _with_operands(form):
    if (form.map == 0 and form.opcode not in _FIRST_MAP_WITH_MODRM) or (
        form.map == 1 and form.opcode in _SECOND_MAP_WITHOUT_MODRM
    ):
        yield form
    else:
        is_x87 = form.map == 0 and form.opcode >> 3 == 0x1B
        is_fence = (form.map, form.opcode) == (1, 0xAE)
        for reg in range(8) if form.opcode in _GROUPS[form.map] else [None]:
            yield replace(form, operand="memory", fixed_reg=reg)
            for rm in range(8) if is_x87 else [0] if is_fence else [None]:
                yield replace(form, operand="register", fixed_reg=reg, fixed_rm=rm)


def _candidates(is_32_bit):
    """The plainest encodings come first."""
    for wide, prefix, map_, opcode in itertools.product(range(2), range(4), range(4), range(256)):
        form = Form(is_32_bit, map_, opcode, prefix, wide)
        is_rex = map_ == 0 and opcode >> 4 == 4 and not is_32_bit
        if opcode in _LEFT_OUT[map_] or is_rex:
            continue
        if not (wide and is_32_bit):
            yield from _with_operands(form)
        if map_ == 1 or (map_ and (prefix == 1 or opcode >= 0xF0)):
            for third, ymm in itertools.product((True, False), range(2)):
                yield from _with_operands(
                    Form(is_32_bit, map_, opcode, prefix, wide, True, ymm, third)
                )


def _disassembled(forms, is_32_bit, folder):
    path = folder / "encodings"
    path.write_bytes(b"".join(form.encoded().ljust(_SLOT, b"\xcc") for form in forms))
    machine = "i386" if is_32_bit else "i386:x86-64"
    command = ["objdump", "-D", "-bbinary", "-m", machine, "-Mintel", "--insn-width=16", path]
    listing = subprocess.check_output(command, text=True)
    for at, code, text in re.findall(r"^ *(\w*0):\t([^\t]*)\t(.*)", listing, re.MULTILINE):
        yield forms[int(at, 16) // _SLOT], len(code.split()), " ".join(text.split())


def _instruction_set(form, name):
    for spelling in (name, name[1:]) if form.vex and name[0] == "v" else (name,):
        for flag, pattern in _PATTERNS.items():
            if pattern.fullmatch(spelling):
                return flag
    return None


def _is_offered(form, flags):
    name, text = form.name, form.text
    # A 16-bit transfer differs between vendors, and one through a pointer would leave the case.
    if re.fullmatch("j.*|call|ret|loop.*|enter|leave", name) and (form.prefix or form.operand):
        return False
    if "bad" in text or "?" in text or (name == "movsxd" and not form.wide):
        return False
    # The manuals call a scalar instruction with VEX.L unpredictable.
    if name in ("vmovss", "vmovsd") and form.ymm:
        return False
    if name == "nop" and (form.fixed_reg or form.opcode == 0x18):
        return False
    if form.opcode == 0x18 and form.map == 1 and form.operand != "memory":
        return False
    if form.ymm and form.instruction_set in ("aes", "pclmulqdq"):
        return form.instruction_set == "aes" and {"vaes", "avx2"} <= flags
    return form.instruction_set in flags and (not form.vex or "avx2" in flags)


def host_flags():
    return set(re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)[1].split())


def forms_of_host(folder):
    """Each distinct form that the host's CPU has, in 64-bit and in 32-bit code."""
    found, with_third_register, flags = {}, set(), host_flags()
    for is_32_bit in (False, True):
        for form, size, text in _disassembled(list(_candidates(is_32_bit)), is_32_bit, folder):
            name = re.sub(r"^rep[nz]* (?=(mov|cmp|sca|lod|sto)s )", "", text).split()[0]
            if not (instruction_set := _instruction_set(form, name)):
                continue
            # Without the third register's field, such a form only names register 0 there.
            if form.has_third_register:
                with_third_register.add(replace(form, has_third_register=False))
            elif form in with_third_register:
                continue
            form = replace(
                form,
                text=text,
                name=name,
                instruction_set=instruction_set,
                immediate_size=size - len(form.encoded()),
                fixed_reg=0 if (name, form.opcode) == ("extrq", 0x78) else form.fixed_reg,
                fixed_rm=None if "st(" in text else form.fixed_rm,
            )
            # Of encodings that say the same, only the first is one that the manuals list.
            same = re.sub(r"st\(\d\)", "st(i)", re.sub(r"^(j\w+|call|loop\w*) .*", r"\1", text))
            if _is_offered(form, flags):
                found.setdefault((is_32_bit, form.vex, same, form.immediate_size), form)
    return list(found.values())
