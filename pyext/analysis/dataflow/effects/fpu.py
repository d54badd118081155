"""The x87's instructions, and those that save and restore its registers and the vector ones."""

import re
from collections.abc import Iterator

from ..cells import VECTORS, X87, Cell, cells_of, low_bytes, x87_register
from ..step import Step
from .table import Effect, Input, computed, copied, rule

_WRITES_NO_REGISTER = re.compile(
    r"f(u|i)?com.*|f(i|b)?st.*|fn.*|ftst|fxam|ffreep?|fldcw|fldenv|f(in|de)cstp|f(eni|disi|setpm).*"
)
_PUSHES = re.compile(r"f(i|b)?ld.*")
_USES_ST1 = ("fyl2x", "fyl2xp1", "fpatan", "fprem", "fprem1", "fscale")
_CR4_OSFXSR, _EFER_FFXSR = 1 << 9, 1 << 14
# XSAVE's components, as their bits in a mask, and the offsets in its area.
_X87_STATE, _SSE_STATE, _AVX_STATE = 1, 2, 4
_MXCSR, _ST0, _XMM0, _HEADER, _YMM0 = 24, 32, 160, 512, 576


def is_x87(step: Step) -> bool:
    return b"\xd8" <= step.instruction.opcode[:1] <= b"\xdf"


def _x87_copies(step: Step) -> list[Effect] | None:
    name, (_, modrm, *_) = step.instruction.name, step.instruction.opcode
    top, other = x87_register(0, step.before), x87_register(modrm & 7, step.before)
    in_registers = modrm >= 0xC0
    if name == "fld" and (in_registers or len(step.loaded) == 10):
        return [copied(x87_register(0, step.after), other if in_registers else step.loaded)]
    if name in ("fst", "fstp") and (in_registers or len(step.stored) == 10):
        return [copied(other if in_registers else step.stored, top)]
    if name == "fxch":
        return [copied(top, other), copied(other, top)]
    if name == "fnsave":
        saved = [cell for n in range(8) for cell in x87_register(n, step.before)]
        return [computed(step.stored), copied(step.stored[-80:], saved)]
    if name == "frstor":
        restored = [cell for n in range(8) for cell in x87_register(n, step.after)]
        return [copied(restored, step.loaded[-80:])]
    return None


def _unless_stack_fault(step: Step, copy: Effect) -> Effect:
    """A move from an empty register, or a push onto a full stack, gives a NaN instead."""
    pairs = zip(copy.targets, copy.sources, strict=True)
    holds = all(not source or step.old_byte(source) == step.new_byte(at) for at, source in pairs)
    return copy if holds else computed(list(copy.targets), "fpu_status")


def x87(step: Step) -> list[Effect]:
    if (copies := _x87_copies(step)) is not None:
        return [_unless_stack_fault(step, one) for one in copies]
    name, (opcode, modrm, *_) = step.instruction.name, step.instruction.opcode
    top, other = x87_register(0, step.before), x87_register(modrm & 7, step.before)
    if name == "fnstsw":
        return [computed(step.stored or low_bytes("rax", 2), "fpu_status")]
    if _WRITES_NO_REGISTER.fullmatch(name):
        return [computed(step.stored, *([] if name.startswith("fn") else [top]))]
    if _PUSHES.fullmatch(name):
        return [computed(x87_register(0, step.after), step.loaded)]
    inputs: list[Input] = [top, step.loaded]
    if name in _USES_ST1:
        inputs.append(x87_register(1, step.before))
    elif modrm >= 0xC0 and opcode != 0xD9:
        inputs.append(other)
    if modrm >= 0xC0 and opcode in (0xDC, 0xDE):
        return [computed(other, *inputs)]
    found = [computed(x87_register(0, step.after), *inputs)]
    return found if name in _USES_ST1[:3] else [*found, computed(top, *inputs)]


def _components(step: Step) -> int:
    regs = step.before
    if step.instruction.name.startswith("x"):
        return int(regs.rax & regs.xcr0)
    is_fast = regs.efer & _EFER_FFXSR and step.in_long_mode and not regs.cs & 3
    return _X87_STATE | (_SSE_STATE if regs.cr4 & _CR4_OSFXSR and not is_fast else 0)


def _layout(step: Step, restores: bool) -> Iterator[tuple[int, int, list[Cell]]]:
    """The component, the offset and the cells of each register that is saved or restored."""
    wanted = _components(step)
    if wanted & _X87_STATE:
        for n in range(len(X87)):
            yield (
                _X87_STATE,
                _ST0 + 16 * n,
                x87_register(n, step.after if restores else step.before),
            )
    for n, name in enumerate(VECTORS[: 16 if step.bits == 64 else 8]):
        if wanted & _SSE_STATE:
            yield _SSE_STATE, _XMM0 + 16 * n, low_bytes(name, 16)
        if wanted & _AVX_STATE:
            yield _AVX_STATE, _YMM0 + 16 * n, cells_of(name, 16, 16)


@rule(f"{name}{width}" for name in ("fxsave", "xsave", "xsaveopt") for width in ("", "64"))
def _save(step: Step) -> list[Effect]:
    area = step.stored
    status = area[:_XMM0] if _components(step) & _X87_STATE else area[_MXCSR:_ST0]
    found = [computed(status), computed(area[_HEADER : _HEADER + 8])]
    for _component, offset, cells in _layout(step, restores=False):
        found.append(copied(area[offset : offset + len(cells)], cells))
    return found


@rule("fxrstor fxrstor64 xrstor xrstor64")
def _restore(step: Step) -> list[Effect]:
    area = step.loaded
    header = area[_HEADER : _HEADER + 8]
    saved = step.old_value(header) if step.instruction.name.startswith("x") else -1
    return [
        copied(cells, area[offset : offset + len(cells)])
        if saved & component
        else computed(cells, header)
        for component, offset, cells in _layout(step, restores=True)
    ]
