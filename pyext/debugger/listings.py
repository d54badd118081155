"""Places, walks and histories as text that a person can read."""

import os
from collections.abc import Sequence
from contextlib import suppress

from ..errors import TimeError
from ..events import EventKind
from ..machine import Machine
from ..paging.entries import FRAME, LEVEL_NAMES, PageTableEntry, PteChange, in_bit_order
from ..progress import progress_bar

_FRAME = 0x000F_FFFF_FFFF_F000
_FOLD_INDENT = "    "


def _folds(widths: Sequence[int]) -> list[slice]:
    """Which columns share a line, so that a terminal breaks no cell. A pipe gets whole rows."""
    room = os.get_terminal_size(1).columns if os.isatty(1) else 0
    starts, used = [0], 0
    for index, width in enumerate(widths):
        if index and 0 < room < used + width:
            starts.append(index)
            used = len(_FOLD_INDENT)
        used += width + 2
    return list(map(slice, starts, [*starts[1:], None]))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Align columns, and leave out those that are empty. Nothing is ever cut."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    folds, lines = _folds(widths), []
    for row in zip(*columns, strict=True):
        cells = list(map(str.ljust, row, widths))
        first, *rest = ("  ".join(cells[fold]).rstrip() for fold in folds)
        lines += [first, *(_FOLD_INDENT + line for line in rest if line)]
    return "\n".join(lines)


def next_step(machine: Machine) -> str:
    """The instruction that the machine runs next, or what happens in its place."""
    for event in machine.next_events():
        if event.kind in (EventKind.INTERRUPT, EventKind.NMI, EventKind.TRAP):
            return f"(delivery of interrupt {event.value:#x})"
    return machine.disassemble()[0].text if machine.peek(machine.regs.pc, 1) else "(not mapped)"


def code_address(address: int, symbol: str | None) -> str:
    """Such as "0x1011a4 <write_back+0x2c>"."""
    return f"{address:#x} <{symbol}>" if symbol else f"{address:#x}"


def place(machine: Machine) -> str:
    regs = machine.regs
    where = code_address(regs.pc, machine.name_at(regs.pc))
    if regs.pc != regs.rip or regs.code_bits == 16:
        where = f"{regs.cs:04x}:{regs.rip:04x} = {where}, {regs.code_bits}-bit"
    return f"{where}: {next_step(machine)}"


def changed_bits(change: PteChange) -> str:
    """Such as "+A +D", or "-RW frame" when the entry also points somewhere else."""
    words = [f"+{name}" for name in in_bit_order(change.set)]
    words += [f"-{name}" for name in in_bit_order(change.cleared)]
    if change.old and change.new and (change.old ^ change.new) & _FRAME:
        words.append(FRAME)
    return " ".join(words) or FRAME


def moves_frame(change: PteChange) -> bool:
    return FRAME in changed_bits(change).split()


def history_table(changes: Sequence[PteChange], machine: Machine) -> str:
    """`machine` is moved to each change, to read its instruction as it was then."""
    rows = []
    with progress_bar("Disassembling", len(changes)) as advance:
        for change in changes:
            code = ("", "")
            with suppress(TimeError):  # a flight recorder may have dropped it by now
                machine.seek(change.time)
                code = machine.name_at(machine.regs.pc) or "", next_step(machine)
            rows.append(
                (
                    str(change.time),
                    change.by,
                    changed_bits(change),
                    f"{LEVEL_NAMES[change.level]} {change.entry:#x}",
                    f"{change.new:#x}",
                    f"{change.cr3:#x}",
                    f"{change.rip:#x}",
                    *code,
                )
            )
            advance(1)
    header = ("time", "who", "bits", "entry", "new value", "cr3", "rip", "symbol", "instruction")
    return table(header, rows)


def walk_table(entries: Sequence[PageTableEntry]) -> str:
    rows = [
        (
            f"{entry.level} {LEVEL_NAMES[entry.level]}",
            f"{entry.entry:#x}",
            f"{entry.value:#018x}",
            " ".join(in_bit_order(entry.bits)) if "P" in entry.bits else "not present",
        )
        for entry in entries
    ]
    return table(("level", "entry", "value", "bits"), rows)
