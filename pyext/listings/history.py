"""Places, walks and histories as text that a person can read."""

import os
from collections.abc import Container, Sequence
from contextlib import suppress

from ..errors import TimeError
from ..events import EventKind
from ..linux.absent import AbsentEntries
from ..linux.callers import Callers
from ..machine import Machine
from ..symbols.table import Symbols
from ..text.progress import progress_bar
from ..x86.entries import (
    FRAME,
    LEVEL_NAMES,
    PRESENT_BIT,
    PageTableEntry,
    PteChange,
    frame_moves,
    in_bit_order,
)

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


def absence(value: int, level: int, absent: AbsentEntries) -> str:
    """Such as "not present: swap entry, type 0, offset 0x2a"."""
    meaning = absent.decode(value, level)
    return f"not present: {meaning}" if meaning else "not present"


def changed_bits(
    change: PteChange, moves: bool | None = None, absent: AbsentEntries | None = None
) -> str:
    """Such as "+A +D", or "-RW frame" when the entry also points somewhere else.

    `moves` says that it does, for a caller who knows where a cleared entry pointed before.
    """
    words = [f"+{name}" for name in in_bit_order(change.set)]
    words += [f"-{name}" for name in in_bit_order(change.cleared)]
    if frame_moves([change]) if moves is None else moves:
        words.append(FRAME)
    if not change.new & PRESENT_BIT and (change.new or not words):
        words.append(absence(change.new, change.level, absent or AbsentEntries(None)))
    return " ".join(words)


def history_table(
    changes: Sequence[PteChange],
    machine: Machine,
    symbols: Symbols | None = None,
    moves: Container[PteChange] | None = None,
) -> str:
    """`machine` is moved to each change, to read its instruction and its stack as they were.

    `moves` are the `frame_moves` of the whole history, if `changes` are only a part of it.
    """
    moves = set(frame_moves(changes)) if moves is None else moves
    rows, absent, callers = [], AbsentEntries(symbols), Callers(machine)
    with progress_bar("Disassembling", len(changes)) as advance:
        for change in changes:
            code = ("", "", "", "")
            with suppress(TimeError):  # a flight recorder may have dropped it by now
                machine.seek(change.time)
                caller, task = callers.behind(change)
                symbol = machine.name_at(machine.regs.pc) or ""
                code = symbol, caller or "", str(task or ""), next_step(machine)
            rows.append(
                (
                    str(change.time),
                    change.by,
                    changed_bits(change, change in moves, absent),
                    f"{LEVEL_NAMES[change.level]} {change.entry:#x}",
                    f"{change.new:#x}",
                    f"{change.cr3:#x}",
                    f"{change.rip:#x}",
                    *code,
                )
            )
            advance(1)
    header = ("time", "who", "bits", "entry", "new value", "cr3", "rip")
    return table((*header, "symbol", "caller", "process", "instruction"), rows)


def walk_table(entries: Sequence[PageTableEntry], symbols: Symbols | None = None) -> str:
    absent = AbsentEntries(symbols)
    rows = [
        (
            f"{entry.level} {LEVEL_NAMES[entry.level]}",
            f"{entry.entry:#x}",
            f"{entry.value:#018x}",
            " ".join(in_bit_order(entry.bits)) or absence(entry.value, entry.level, absent),
        )
        for entry in entries
    ]
    return table(("level", "entry", "value", "bits"), rows)
