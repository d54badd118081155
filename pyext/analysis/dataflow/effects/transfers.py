"""Calls, returns, system calls, and the frames of interrupts."""

from ..cells import MEMORY, Cell, low_bytes
from ..step import Step
from .moves import moved_stack_pointer
from .table import Effect, computed, copied, rule

_RIP = low_bytes("rip", 8)
_FLAGS = low_bytes("rflags", 8)


def _jumped(step: Step) -> list[Effect]:
    return [copied(_RIP, sources)] if (sources := step.source(0)) else []


@rule("jmp")
def _jump(step: Step) -> list[Effect] | None:
    return None if len(step.loaded) > 8 else _jumped(step)


@rule("call")
def _call(step: Step) -> list[Effect]:
    return [moved_stack_pointer(step), computed(step.stored), *_jumped(step)]


@rule("ret")
def _return(step: Step) -> list[Effect]:
    return [moved_stack_pointer(step), copied(_RIP, step.loaded)]


def _slot_size(step: Step) -> int:
    """Of a far return, whose first access pops the instruction pointer."""
    return len(step.read[step.loaded[0][1]].access.old)


@rule("iret iretd iretq retf retfq")
def _return_far(step: Step) -> list[Effect]:
    name, arguments = step.instruction.name, step.instruction.arguments
    size = _slot_size(step)
    found = [moved_stack_pointer(step), copied(_RIP, step.on_stack(0, size))]
    if name.startswith("iret"):
        found.append(computed(_FLAGS, step.on_stack(2 * size, size)))
    released = arguments[0].number or 0 if arguments else 0
    outer_stack = step.on_stack(3 * size if name.startswith("iret") else 2 * size + released, size)
    if outer_stack[0][1] in step.read and not released:
        # A return to a 16-bit stack sets only SP.
        is_wide = step.after.code_bits == 64 or step.after.ss_flags >> 22 & 1
        found.append(copied(low_bytes("rsp", 8 if is_wide else 2), outer_stack))
    return found


@rule("syscall")
def _system_call(step: Step) -> list[Effect]:
    saved_flags = [computed(low_bytes("r11", 8), _FLAGS)] if step.in_long_mode else []
    return [computed(low_bytes("rcx", 8)), *saved_flags]


@rule("sysenter")
def _system_enter(_step: Step) -> list[Effect]:
    return [computed(low_bytes("rsp", 8), "sysenter_esp")]


@rule("sysret sysretq")
def _system_return(step: Step) -> list[Effect]:
    size = step.after.code_bits // 8
    return [copied(_RIP, low_bytes("rcx", size)), computed(_FLAGS, low_bytes("r11", 8))]


@rule("sysexit sysexitq")
def _system_exit(step: Step) -> list[Effect]:
    size = step.after.code_bits // 8
    stack_pointer = copied(low_bytes("rsp", 8), low_bytes("rcx", size))
    return [copied(_RIP, low_bytes("rdx", size)), stack_pointer]


def _frame(step: Step) -> list[list[Cell]]:
    """The slots that a delivery pushed, from the return address upwards."""
    pushed = {at: byte for at, byte in step.written.items() if byte.access.in_delivery}
    top = step.on_stack(0, 1, after=True)[0][1]
    if top not in pushed:
        return []
    size = 8 if step.in_long_mode else max(len(pushed[top].access.old), 2)
    slots: list[list[Cell]] = []
    while (slot := step.on_stack(len(slots) * size, size, after=True))[0][1] in pushed:
        slots.append(slot)
    # Only a frame with an error code has an even number of them.
    return slots if len(slots) % 2 else slots[1:]


def delivery(step: Step) -> list[Effect]:
    pushed = [(MEMORY, at) for at, byte in step.written.items() if byte.access.in_delivery]
    found = [computed(cells) for cells in (pushed, _RIP)]
    found += [computed(cells, cells) for cells in (low_bytes("rsp", 8), _FLAGS)]
    for slot, name in zip(_frame(step), ("rip", "cs", "rflags", "rsp", "ss"), strict=False):
        saved = low_bytes(name, len(slot))
        if name in ("cs", "ss", "rflags"):
            found.append(computed(slot, _FLAGS if name == "rflags" else name))
        # A trap saves the address of the next instruction, and what this one has made of RSP.
        elif not step.completed and step.new_value(slot) == step.old_value(saved):
            found.append(copied(slot, saved))
    return found
