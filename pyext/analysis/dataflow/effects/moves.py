"""Moves between general registers, memory, the stack and ports."""

from ..cells import GENERAL, Cell, cells_of, low_bytes
from ..hops import HopKind
from ..step import Step
from .arithmetic import inputs_of
from .table import Effect, computed, copied, rule

_STRING_OPCODES = b"\x6c\x6d\x6e\x6f\xa4\xa5\xa6\xa7\xaa\xab\xac\xad\xae\xaf"
_ZERO_FLAG = 0x40


def _moved(step: Step, targets: list[Cell], number: int, signed: bool = False) -> Effect:
    """From an operand, which may be a constant or a register whose values are not followed."""
    if sources := step.source(number):
        return copied(targets, sources, signed)
    name = step.instruction.arguments[number].register
    return computed(targets, *([name] if name else []))


@rule("mov movabs movzx movnti movsx movsxd")
def _move(step: Step) -> list[Effect]:
    return [_moved(step, step.target(0), 1, step.instruction.name.startswith("movsx"))]


@rule("movbe bswap")
def _swap(step: Step) -> list[Effect]:
    targets = step.target(0)
    if step.instruction.name == "bswap" and len(targets) == 2:  # which is undefined
        return [computed(low_bytes(targets[0][0], 4), targets)]
    return [copied(targets, step.source(-1)[::-1])]


@rule("cbw cwde cdqe")
def _extend(step: Step) -> list[Effect]:
    size = {"cbw": 1, "cwde": 2, "cdqe": 4}[step.instruction.name]
    return [copied(low_bytes("rax", 2 * size), low_bytes("rax", size), signed=True)]


@rule("cwd cdq cqo")
def _spread_sign(step: Step) -> list[Effect]:
    size = {"cwd": 2, "cdq": 4, "cqo": 8}[step.instruction.name]
    return [computed(low_bytes("rdx", size), low_bytes("rax", size))]


@rule("xlatb")
def _look_up(step: Step) -> list[Effect]:
    return [copied(low_bytes("rax", 1), step.loaded)]


@rule("xchg")
def _exchange(step: Step) -> list[Effect]:
    return [copied(step.target(0), step.source(1)), copied(step.target(1), step.source(0))]


@rule("xadd")
def _exchange_and_add(step: Step) -> list[Effect]:
    total = computed(step.target(0), step.source(0), step.source(1))
    return [copied(step.target(1), step.source(0)), total]


def _holds(condition: int, flags: int) -> bool:
    carry, parity, zero, sign, overflow = (bool(flags >> bit & 1) for bit in (0, 2, 6, 7, 11))
    less = sign != overflow
    tests = overflow, carry, zero, carry or zero, sign, parity, less, less or zero
    return tests[condition >> 1] != bool(condition & 1)


@rule(f"cmov{condition}" for condition in "o no b ae e ne be a s ns p np l ge le g".split())
def _conditional_move(step: Step) -> list[Effect]:
    targets = step.target(0)
    if _holds(step.instruction.opcode[1] & 0xF, step.before.rflags):
        return [copied(targets, step.source(1))]
    upper = cells_of(targets[0][0], 4, 4) if len(targets) == 4 else []
    return [Effect(upper, [None] * len(upper))]


@rule("bsf bsr")
def _scan(step: Step) -> list[Effect] | None:
    return None if step.old_value(step.source(1)) else []


@rule("cmpxchg")
def _compare_and_exchange(step: Step) -> list[Effect]:
    if step.after.rflags & _ZERO_FLAG:
        return [copied(step.target(0), step.source(1))]
    return [copied(low_bytes("rax", len(step.source(1))), step.source(0))]


@rule("cmpxchg8b cmpxchg16b")
def _compare_and_exchange_pair(step: Step) -> list[Effect]:
    half = len(step.loaded) // 2
    if step.after.rflags & _ZERO_FLAG:
        return [copied(step.stored, low_bytes("rbx", half) + low_bytes("rcx", half))]
    low, high = step.loaded[:half], step.loaded[half:]
    return [copied(low_bytes("rax", half), low), copied(low_bytes("rdx", half), high)]


@rule("lds les lss lfs lgs")
def _load_far_pointer(step: Step) -> list[Effect]:
    return [copied(step.target(0), step.loaded)]


def _from_port(targets: list[Cell], port: int) -> Effect:
    return computed(targets)._replace(made=HopKind.PORT, port=port)


@rule("in")
def _input(step: Step) -> list[Effect]:
    port = step.instruction.arguments[1].number
    return [_from_port(step.target(0), step.before.rdx & 0xFFFF if port is None else port)]


# The stack.


def moved_stack_pointer(step: Step) -> Effect:
    size = 8 if step.bits == 64 else 4 if step.before.ss_flags >> 22 & 1 else 2
    return computed(low_bytes("rsp", size), low_bytes("rsp", size))


@rule("push")
def _push(step: Step) -> list[Effect]:
    return [moved_stack_pointer(step), _moved(step, step.stored, 0)]


@rule("pop")
def _pop(step: Step) -> list[Effect]:
    return [moved_stack_pointer(step), copied(step.target(0), step.loaded)]


@rule("pushf pushfd pushfq")
def _push_flags(step: Step) -> list[Effect]:
    return [moved_stack_pointer(step), computed(step.stored, low_bytes("rflags", 8))]


@rule("pushaw pushal")
def _push_all(step: Step) -> list[Effect]:
    size = len(step.stored) // 8
    pushes = (
        copied(step.on_stack(-size * (1 + slot), size), low_bytes(name, size))
        for slot, name in enumerate(GENERAL[:8])
    )
    return [moved_stack_pointer(step), *pushes]


@rule("popaw popal")
def _pop_all(step: Step) -> list[Effect]:
    size = 2 if step.instruction.name == "popaw" else 4
    pops = (
        copied(low_bytes(name, size), step.on_stack(size * (7 - slot), size))
        for slot, name in enumerate(GENERAL[:8])
        if name != "rsp"
    )
    return [moved_stack_pointer(step), *pops]


@rule("enter")
def _enter(step: Step) -> list[Effect]:
    size = len(step.written[step.stored[0][1]].access.old)
    return [
        moved_stack_pointer(step),
        computed(step.stored, *inputs_of(step)),
        computed(low_bytes("rbp", size), low_bytes("rsp", size)),
        copied(step.stored[:size], low_bytes("rbp", size)),
    ]


@rule("leave")
def _leave(step: Step) -> list[Effect]:
    frame_pointer = low_bytes("rbp", len(step.loaded))
    stack_pointer = moved_stack_pointer(step)._replace(inputs=[frame_pointer])
    return [stack_pointer, copied(frame_pointer, step.loaded)]


# Strings.


def is_string_instruction(step: Step) -> bool:
    opcode = step.instruction.opcode
    return len(opcode) == 1 and opcode in _STRING_OPCODES


def _advanced(step: Step) -> list[Effect]:
    """The pointers and the count."""
    found = []
    for name in "rsi", "rdi", "rcx":
        if getattr(step.before, name) != getattr(step.after, name):
            other_size = {16: 4, 32: 2, 64: 4}[step.bits]
            size = other_size if b"\x67" in step.instruction.prefixes else step.bits // 8
            found.append(computed(low_bytes(name, size), low_bytes(name, size)))
    return found


def string(step: Step) -> list[Effect]:
    """For any number of iterations of a string instruction, also none."""
    name, found = step.instruction.name, _advanced(step)
    if name.startswith("lods") and step.loaded:
        found.append(copied(low_bytes("rax", len(step.loaded)), step.loaded))
    elif name.startswith("ins"):
        found.append(_from_port(step.stored, step.before.rdx & 0xFFFF))
    elif name.startswith(("movs", "stos")) and step.stored:
        count = step.end - step.time
        element = low_bytes("rax", len(step.stored) // count)
        sources = step.loaded if name.startswith("movs") else element * count
        pairs = sorted(zip(step.stored, sources, strict=False))
        found.append(copied([pair[0] for pair in pairs], [pair[1] for pair in pairs]))
    return found
