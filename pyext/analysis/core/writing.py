"""Writes a core file. Memory comes from the engine piece by piece, and zeros stay holes."""

import os
from pathlib import Path
from typing import BinaryIO

from ...engine.client import Engine
from ...errors import ArgumentError
from ...host.files import written_whole
from ...store import Store
from ...store.sqlite.files import check_overwrite
from ...symbols.table import Symbols
from ...symbols.views import MachineState
from ...text.progress import ProgressBar
from ...x86.control import EFER_LMA
from ...x86.elf_notes import note, thread_note
from ...x86.entries import PAGE_SIZE
from . import elf, segments, vmcoreinfo

_PIECE = 4 << 20


def _check_output(store: Store, symbols: Symbols | None, path: Path, force: bool) -> None:
    if os.path.exists(path):  # noqa: PTH110 - which raises nothing
        if not path.is_file():
            raise ArgumentError(f"cannot write {path}: it exists, and is not a regular file")
        if path.samefile(store.original) or (symbols and path.samefile(symbols.path)):
            raise ArgumentError(f"cannot write {path}: it is the recording or its symbol file")
    check_overwrite([path], force)


def _copy_memory(
    machine: MachineState,
    engine: Engine,
    memory: list[elf.Segment],
    file: BinaryIO,
    progress: ProgressBar,
) -> bytes | None:
    """Return the running kernel's VMCOREINFO, if that came by."""
    info = None
    file.truncate(memory[-1].offset + memory[-1].size)
    with progress("writing the core", sum(one.size for one in memory)) as advance:
        for one in memory:
            for start in range(0, one.size, _PIECE):
                size = min(_PIECE, one.size - start)
                for paddr, page in engine.pages(machine.time, one.paddr + start, size // PAGE_SIZE):
                    file.seek(one.offset + paddr - one.paddr)
                    file.write(page)
                    text = vmcoreinfo.note_at(machine, paddr, page)
                    if text and vmcoreinfo.is_current(machine, text):
                        info = text
                advance(size)
    return info


def write_core(
    machine: MachineState,
    engine: Engine,
    store: Store,
    symbols: Symbols | None,
    path: Path,
    force: bool,
    progress: ProgressBar,
) -> bool:
    """Return whether it has the kernel's own VMCOREINFO."""
    _check_output(store, symbols, path, force)
    memory, cpu = segments.physical(engine.memory_map(machine.time)), segments.kernel_cpu(machine)
    bits = 64 if cpu.regs.efer & EFER_LMA else symbols.bits if symbols else 32
    with written_whole(path, replace=force) as file:
        own = _copy_memory(machine, engine, memory, file, progress)
        image = vmcoreinfo.image_in(own) if own else None
        loads = segments.as_kdump_would(cpu, memory, image) if image else None
        # As in QEMU's dumps, by which drgn goes, a CPU's thread has its number plus one.
        notes = [thread_note(one.regs, one.number + 1, bits) for one in machine.cpus if one.present]
        if info := own or vmcoreinfo.from_symbols(machine, symbols):
            notes.append(note(vmcoreinfo.NAME, 0, info))
        file.seek(0)
        file.write(
            elf.headers(bits, loads or segments.as_mapped(cpu, memory, bits), b"".join(notes))
        )
    return bool(own)
