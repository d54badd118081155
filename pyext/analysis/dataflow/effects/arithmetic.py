"""Instructions that compute their results: where those go, and what they are made from.

capstone's lists of the registers that an instruction uses have gaps, which the tables here fill.
"""

import re

from ..cells import VECTORS, Cell, cells_of, low_bytes
from ..step import Step
from .table import Effect, Input, computed

_ONLY_READS_OPERANDS = re.compile(
    r"cmp|test|bt|v?ptest|vtestp.|v?u?comis.|v?pcmp.str.|i?div|mul|outs?.?|ver[rw]|bound|ltr|lldt"
    r"|lmsw|wr[fg]sbase|inv.*|nop|ud.|v?maskmov(q|dqu)|(rd|inc)ssp.|scas.|cmps[bwq]|j.*|loop.*"
    r"|bnd.*|prefetch.*"
)
# With the same register twice, their results do not depend on it.
_IDIOMS = re.compile(r"xor|sub|sbb|v?pxor|v?xorp.|v?psub.|v?pcmpeq.")
_KEEPS_SOME_FLAGS = re.compile(r"inc|dec|bt[src]?|r[oc][lr]|cl[cdi]|st[cdi]|cmc|clac|stac|sahf")
_SCALAR = re.compile(r"(?!p|vp|cvts[sd]2si|cvtts[sd]2si).*s([sd])")
_MISSING_READS = {"syscall": ["rflags"], "rdpkru": ["pkru"], "xgetbv": ["xcr0"]}
_MISSING_READS |= {name: ["ax"] for name in ("aaa", "aas", "aam", "aad", "daa", "das")}
_MISSING_READS |= {name: ["rflags"] for name in ("rcl", "rcr", "cmc", "salc")}
_MISSING_WRITES = {"rdpkru": ["eax", "edx"], "rdpmc": ["eax", "edx"], "salc": ["al"]}
_MISSING_WRITES |= {name: ["ax"] for name in ("aaa", "aas", "aam", "aad")}
_MISSING_WRITES |= {"daa": ["al"], "das": ["al"]}
_MISSING_WRITES |= {f"{v}pcmp{kind}strm": ["xmm0"] for v in ("", "v") for kind in "ei"}
_MISSING_FLAG_WRITERS = re.compile(r"cmpxchg.*|xadd|iret.?|sys.*|f.?comip?|fu?compi|cl[di]|st[di]")


def _input(step: Step, register: str) -> Input:
    return step.register(register) or register


def inputs_of(step: Step) -> list[Input]:
    instruction = step.instruction
    arguments = instruction.arguments
    named = [one.register for one in arguments if one.register and one.is_read]
    if instruction.name == "lea":
        named = [name for name in arguments[1].address_registers if name not in ("rip", "eip")]
    elif _IDIOMS.fullmatch(instruction.name) and arguments[-1].register == arguments[-2].register:
        named = []
    implied = [*instruction.reads, *_MISSING_READS.get(instruction.name, ())]
    named += [name for name in implied if name not in ("rip", "eip", "ip", "fpsw")]
    return [*(_input(step, name) for name in dict.fromkeys(named)), step.loaded]


def _vector_result(step: Step, targets: list[Cell], inputs: list[Input]) -> list[Effect]:
    name, register = step.instruction.name, targets[0][0]
    is_vex = step.instruction.opcode[:1] in (b"\xc4", b"\xc5")
    found = [computed(low_bytes(register, 32))] if is_vex else []
    if scalar := _SCALAR.fullmatch(name):
        size = 4 if scalar[1] == "s" else 8
        targets = targets[:size]
        if is_vex:
            kept = low_bytes(register, 16) if name.startswith("vf") else step.source(1)
            found.append(Effect(cells_of(register, size, 16 - size), kept[size:16]))
    elif name == "cvtpi2ps":
        targets = targets[:8]
    return [*found, computed(targets, *inputs)]


def results(step: Step) -> list[Effect]:
    """For an instruction that has no rule of its own."""
    instruction, inputs = step.instruction, inputs_of(step)
    name, arguments = instruction.name, instruction.arguments
    implied = [*instruction.writes, *_MISSING_WRITES.get(name, ())]
    written = [step.register(one) for one in implied if "flags" not in one]
    written = [cells for cells in written if cells and cells[0][0] != "rip"]
    only_reads = _ONLY_READS_OPERANDS.fullmatch(name) or (name == "imul" and len(arguments) == 1)
    if arguments and arguments[0].register and not only_reads:
        written.append(step.target(0))
    if name == "mulx" or "gather" in name:
        written.append(step.target(1 if name == "mulx" else 2))
    found = [computed(step.stored, *inputs)]
    for cells in filter(None, written):
        is_vector = cells[0][0] in VECTORS
        found += _vector_result(step, cells, inputs) if is_vector else [computed(cells, *inputs)]
    return found


def changes(step: Step, register: str) -> list[Effect]:
    """Whatever the rules say, a byte of a register that changes has been written."""
    change = getattr(step.before, register) ^ getattr(step.after, register)
    changed = [(register, n) for n in range(32) if change >> 8 * n & 0xFF]
    return [Effect(changed, [None] * len(changed), inputs=inputs_of(step))]


def of_any_instruction(step: Step) -> list[Effect]:
    """What a rule need not say: the next RIP, and the flags."""
    instruction, name = step.instruction, step.instruction.name
    found = [computed(low_bytes("rip", 8))]
    if any("flags" in one for one in instruction.writes) or _MISSING_FLAG_WRITERS.fullmatch(name):
        kept = [low_bytes("rflags", 8)] if _KEEPS_SOME_FLAGS.fullmatch(name) else []
        found.append(computed(low_bytes("rflags", 8), *inputs_of(step), *kept))
    return found
