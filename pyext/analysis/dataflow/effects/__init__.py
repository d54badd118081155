"""What a step does to each byte that it writes. The other files each know some instructions."""

from ..cells import FOLLOWED, GENERAL, MEMORY, X87, low_bytes
from ..hops import HopKind
from ..step import Step
from . import arithmetic, fpu, moves, transfers, vectors  # noqa: F401 - they fill the table
from .table import RULES, Effect, computed

__all__ = ["Effect", "effects_of", "may_write_at_other_times", "of_instruction"]

_FAR_TRANSFERS = ("iret", "ljmp", "lcall", "jmp", "call")


def of_instruction(step: Step) -> list[Effect]:
    name = step.instruction.name
    if not name:  # so whatever the engine suspects of it may be true
        cells = [cell for register in FOLLOWED for cell in low_bytes(register, 32)] + step.stored
        return [Effect(cells, [None] * len(cells), HopKind.UNKNOWN)]
    if fpu.is_x87(step):
        own: list[Effect] | None = fpu.x87(step)
    elif moves.is_string_instruction(step):
        own = moves.string(step)
    else:
        own = RULES[name](step) if name in RULES else None
    general = arithmetic.of_any_instruction(step)
    return general + (arithmetic.results(step) if own is None else own)


def effects_of(step: Step, space: str) -> list[Effect]:
    """All in one register or in memory, and others. Of two on one byte, the later one counts."""
    found = of_instruction(step) if step.completed else []
    if step.completed and space not in (MEMORY, "rip", "rflags"):
        found = arithmetic.changes(step, space) + found
    if step.report.delivered:
        found += transfers.delivery(step)
    if step.before.tr != step.after.tr and step.instruction.name != "ltr":  # a task switch
        found = [computed(low_bytes(name, 8)) for name in (*GENERAL, "rip", "rflags")]
        found.append(computed([(MEMORY, address) for address in step.written]))
    return found


def may_write_at_other_times(step: Step, register: str) -> bool:
    """Whether the step's instruction can write bytes of a register that it left alone this time."""
    name = step.instruction.name
    if not step.completed or step.report.delivered:
        return True
    if register in ("rip", "rflags"):
        return False
    if moves.is_string_instruction(step):
        return step.instruction.repeats
    if name.startswith(("xrstor", "fxrstor")):
        return register not in GENERAL
    if name.startswith(_FAR_TRANSFERS):  # it may switch tasks, or stacks
        return not step.in_long_mode or register == "rsp"
    if fpu.is_x87(step):
        return register in X87
    return name.startswith(("cmpxchg", "bsf", "bsr", "pshufb"))
