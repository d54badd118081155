"""Finds a symbol file's kernel in a recording: where KASLR put it, and whether it is the same."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from ..engine.protocol import StopReason
from ..errors import ArgumentError, ReplayError, SymbolWarning, TimeError
from ..store import Store
from ..triggers import Trigger
from . import kernel_memory
from .table import Symbols
from .views import Replay

# Linux moves its image by a multiple of 2 MiB, within 1 GiB.
_OFFSETS = range(0, 1 << 30, 2 << 20)
_MOST_SAMPLES = 16
# Firmware and a boot loader take far fewer steps.
_STEPS_TO_ENTRY = 1 << 28
_NOTE_HEADER = 16


class _Piece(NamedTuple):
    """Bytes that the kernel has in memory."""

    vaddr: int
    paddr: int
    data: bytes


class _Finding(Enum):
    NOTHING = auto()
    ANOTHER_KERNEL = auto()
    THIS_KERNEL = auto()


def _build_id(elf: ELFFile) -> Iterator[_Piece]:
    for section in elf.iter_sections("SHT_NOTE"):
        for note in section.iter_notes():
            if (note["n_name"], note["n_type"]) == ("GNU", "NT_GNU_BUILD_ID"):
                start = note["n_offset"] - section["sh_offset"] + _NOTE_HEADER
                yield _Piece(section["sh_addr"] + start, 0, bytes.fromhex(note["n_desc"]))


def _code(elf: ELFFile) -> Iterator[_Piece]:
    for segment in elf.iter_segments("PT_LOAD"):
        for section in elf.iter_sections("SHT_PROGBITS"):
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and segment.section_in_segment(section):
                paddr = section["sh_addr"] - segment["p_vaddr"] + segment["p_paddr"]
                yield _Piece(section["sh_addr"], paddr, section.data())


def visit(machine: Replay, checkpoints: Sequence[int]) -> Iterator[None]:
    """Stand at checkpoints all over the recording, the last one first. None needs a replay."""
    for time in checkpoints[:: -1 - len(checkpoints) // _MOST_SAMPLES]:
        try:
            machine.seek(time)
        except (ReplayError, TimeError):
            continue
        yield


def _find_linux(
    machine: Replay, checkpoints: Sequence[int], text: int, build_id: list[_Piece]
) -> tuple[_Finding, int]:
    guess = None
    for _ in visit(machine, checkpoints):
        mapped = [offset for offset in _OFFSETS if kernel_memory.peek(machine, text + offset, 1)]
        if not mapped:
            continue
        for offset in mapped:
            if all(
                kernel_memory.peek(machine, at + offset, len(data)) == data
                for at, _, data in build_id
            ):
                return _Finding.THIS_KERNEL, offset
        guess = mapped[0] if guess is None else guess
    return (_Finding.NOTHING, 0) if guess is None else (_Finding.ANOTHER_KERNEL, guess)


def _holds(machine: Replay, code: list[_Piece]) -> bool:
    return all(
        data in (machine.peek(vaddr, len(data)), machine.peek(paddr, len(data), physical=True))
        for vaddr, paddr, data in code
    )


def _find_other(
    machine: Replay, checkpoints: Sequence[int], until: int, entry: int, code: list[_Piece]
) -> _Finding:
    """A kernel that has not reached its entry by the time `until` never will."""
    if any(_holds(machine, code) for _ in visit(machine, checkpoints)):
        return _Finding.THIS_KERNEL
    if checkpoints[0] >= until:
        return _Finding.ANOTHER_KERNEL
    # A kernel that patches itself is like its file only when it starts.
    try:
        machine.seek(checkpoints[0])
        machine.run(min(until, checkpoints[-1]), Trigger(StopReason.BREAKPOINT, entry))
        if _holds(machine, code):
            return _Finding.THIS_KERNEL
        is_due = machine.regs.pc == entry or machine.time == until
    except (ReplayError, TimeError):
        return _Finding.NOTHING
    return _Finding.ANOTHER_KERNEL if is_due else _Finding.NOTHING


class Placement:
    """The symbols of a file at their addresses in a recording.

    A live recording may not hold its kernel yet. Until it does, the symbols are where the file was
    linked, and each use looks through what has been recorded since the last.
    """

    def __init__(self, linked: Symbols, store: Store, replay: Callable[[], Replay]) -> None:
        self._symbols = linked
        self._store = store
        self._replay = replay
        self._searched_until = -1
        self._is_final = False
        self._has_warned = False

    @property
    def symbols(self) -> Symbols:
        if not self._is_final:
            self._store.refresh()
            live, end = self._store.live, self._store.end
            finding = self._search() if end > self._searched_until else _Finding.NOTHING
            is_found = finding is _Finding.THIS_KERNEL
            if not is_found and (finding is _Finding.ANOTHER_KERNEL or not live):
                self._warn()
            # Another Linux may yet start this one, and only Linux moves.
            is_hopeless = finding is _Finding.ANOTHER_KERNEL and not self._symbols.linux_text
            self._is_final = is_found or is_hopeless or not live
            self._searched_until = end
        return self._symbols

    @cached_property
    def _signs(self) -> tuple[int, list[_Piece]]:
        """The kernel's entry, and what shows that it is in memory."""
        try:
            with self._symbols.path.open("rb") as file:
                elf = ELFFile(file)
                pieces = _build_id(elf) if self._symbols.linux_text else _code(elf)
                return elf["e_entry"], list(pieces)
        except ELFError as error:
            raise ArgumentError(f"{self._symbols.path} is damaged") from error

    def _search(self) -> _Finding:
        entry, pieces = self._signs
        times = [time for time in self._store.checkpoints if time >= self._searched_until]
        with closing(self._replay()) as machine:
            if not self._symbols.linux_text:
                until = self._store.start + _STEPS_TO_ENTRY
                return _find_other(machine, times, until, entry, pieces)
            finding, offset = _find_linux(machine, times, self._symbols.linux_text, pieces)
        if finding is not _Finding.NOTHING and offset != self._symbols.offset:
            self._symbols = Symbols(self._symbols.path, offset)
        return finding

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            lacking = "build ID" if self._symbols.linux_text else "code"
            warnings.warn(
                f"{self._symbols.path} does not match the recorded kernel: the guest's memory "
                f"lacks its {lacking}, so names and lines may be wrong",
                SymbolWarning,
                stacklevel=4,
            )
