"""Page-table walks, and the changes to entries, as tables."""

from collections.abc import Container, Sequence
from contextlib import suppress

from ..analysis.paging.wording import absence, changed_bits
from ..errors import TimeError
from ..linux.absent import AbsentEntries
from ..linux.callers import Callers
from ..machine import Machine
from ..symbols.table import Symbols
from ..text.progress import progress_bar
from ..text.tables import table
from ..x86.entries import (
    LEVEL_NAMES,
    PageTableEntry,
    PteChange,
    frame_moves,
    in_bit_order,
)
from .places import next_step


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
    has_several_cpus = len(machine.cpus) > 1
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
                    str(change.cpu) if has_several_cpus else "",
                    changed_bits(change, change in moves, absent),
                    f"{LEVEL_NAMES[change.level]} {change.entry:#x}",
                    f"{change.new:#x}",
                    f"{change.cr3:#x}",
                    f"{change.rip:#x}",
                    *code,
                )
            )
            advance(1)
    header = ("time", "who", "cpu", "bits", "entry", "new value", "cr3", "rip")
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
