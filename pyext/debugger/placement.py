"""Finds a symbol file's kernel in a recording: where KASLR put it, and whether it is the same."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from ..errors import ArgumentError, ReplayError, SymbolWarning, TimeError
from ..machine import Machine, StopReason, Trigger
from . import isolation
from .symbols import Symbols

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


def visit(machine: Machine, checkpoints: Sequence[int]) -> Iterator[None]:
    """Stand at checkpoints all over the recording, the last one first. None needs a replay."""
    for time in checkpoints[:: -1 - len(checkpoints) // _MOST_SAMPLES]:
        try:
            machine.seek(time)
        except (ReplayError, TimeError):
            continue
        yield


def _find_linux(
    machine: Machine, checkpoints: Sequence[int], text: int, build_id: list[_Piece]
) -> tuple[int, bool]:
    guess = None
    for _ in visit(machine, checkpoints):
        mapped = [offset for offset in _OFFSETS if isolation.peek(machine, text + offset, 1)]
        if not mapped or not machine.walk(text + mapped[0]):
            continue
        for offset in mapped:
            if all(
                isolation.peek(machine, at + offset, len(data)) == data for at, _, data in build_id
            ):
                return offset, True
        guess = mapped[0] if guess is None else guess
    return guess or 0, False


def _holds(machine: Machine, code: list[_Piece]) -> bool:
    return all(
        data in (machine.peek(vaddr, len(data)), machine.peek(paddr, len(data), physical=True))
        for vaddr, paddr, data in code
    )


def _runs(machine: Machine, checkpoints: Sequence[int], entry: int, code: list[_Piece]) -> bool:
    if any(_holds(machine, code) for _ in visit(machine, checkpoints)):
        return True
    # A kernel that patches itself is like its file only when it starts.
    try:
        machine.seek(checkpoints[0])
        limit = min(checkpoints[0] + _STEPS_TO_ENTRY, checkpoints[-1])
        machine.run(limit, Trigger(StopReason.BREAKPOINT, entry))
    except (ReplayError, TimeError):
        return False
    return _holds(machine, code)


def place(symbols: Symbols, machine: Machine, checkpoints: Sequence[int], live: bool) -> Symbols:
    """The symbols at their addresses in the recording. `machine` is moved about to find them."""
    try:
        with symbols.path.open("rb") as file:
            elf = ELFFile(file)
            pieces = list(_build_id(elf) if symbols.linux_text else _code(elf))
            entry = elf["e_entry"]
    except ELFError as error:
        raise ArgumentError(f"{symbols.path} is damaged") from error
    if symbols.linux_text:
        offset, matches = _find_linux(machine, checkpoints, symbols.linux_text, pieces)
    else:
        offset, matches = 0, _runs(machine, checkpoints, entry, pieces)
    if not matches:
        lacking = "build ID" if symbols.linux_text else "code"
        early = "; if the kernel has not started yet, open the recording again once it has" * live
        warnings.warn(
            f"{symbols.path} does not match the recorded kernel: the guest's memory lacks its "
            f"{lacking}, so names and lines may be wrong{early}",
            SymbolWarning,
            stacklevel=4,
        )
    return Symbols(symbols.path, offset)
