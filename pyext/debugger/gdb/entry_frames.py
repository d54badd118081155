"""A file whose call frame information takes gdb through Linux's assembly code, which has none.

gdb looks up a caller's line and registers at the byte before its return address. For the code that
an exception struck, that byte belongs to another instruction, line or even function. It also ends a
backtrace that goes on at a lower address, as a user's stack does. Only a frame that DWARF marks as
a signal's avoids both, and no Python unwinder can make one. But gdb shows no line for such a frame,
so only the calls in the entry code get the mark.
"""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from ...host import cache
from ...symbols import elf_sections as elf
from ...symbols.call_frames import Function
from ...symbols.frame_writing import debug_frame
from ...symbols.kernel_frames import KernelFrames
from ...symbols.orc import is_entry_frame
from ...symbols.table import Symbols

# Raise it when the file changes, so that the cache holds no old one.
_REVISION = 6


def _cut_at_calls(function: Function, frames: KernelFrames) -> Iterator[Function]:
    """gdb wants the mark on the last byte of a call, and on the return address."""
    returns = [
        call.address + len(call.code)
        for call in (frames.instructions(function.extent) if function.is_signal else ())
        if call.text.startswith("call ") and is_entry_frame(function.row_at(call.address))
    ]
    marked = {at for address in returns for at in (address - 1, address)}
    # A call that never returns may be the last instruction, and then the mark reaches past it.
    cuts = {at for address in returns for at in (address - 1, address + 1)}
    for start, stop in pairwise(sorted({function.extent.start, *cuts, function.extent.stop})):
        rows = [
            function.row_at(start),
            *(row for row in function.rows if start < row.address < stop),
        ]
        yield Function(range(start, stop), rows, start in marked)


def _write(symbols: Symbols, path: Path) -> None:
    frames = KernelFrames(symbols)
    functions = [part for one in frames.missing() for part in _cut_at_calls(one, frames)]
    content = debug_frame([*functions, *frames.corrected(rising=True)])
    # gdb wants a .text, if only an empty one.
    text = elf.Section(".text", elf.SHT_PROGBITS, elf.SHF_ALLOC | elf.SHF_EXECINSTR)
    elf.write_elf(path, [(text, b""), (elf.Section(".debug_frame", elf.SHT_PROGBITS), content)])


def object_file(symbols: Symbols) -> Path | None:
    """It has the addresses of the symbol file. None unless that is of Linux on x86-64."""
    if not symbols.is_linux_64:
        return None
    status = symbols.path.stat()
    identity = _REVISION, symbols.path.resolve(), status.st_size, status.st_mtime_ns
    folder = cache.folder_for("entry frames", identity)
    return cache.entry_on_disk(folder / "entry-frames", lambda draft: _write(symbols, draft))
