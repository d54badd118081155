"""A `drgn.Program` whose memory is that of a replayed machine, wherever it stands."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING

from elftools.elf.elffile import ELFFile

from ..errors import ArgumentError, Error, ReplayError
from ..registers import Registers
from ..store import signed
from ..symbols import kernel_memory
from ..symbols.loaded import Definition
from ..symbols.table import Symbols
from ..symbols.views import MachineState, NamedSymbols, Replay
from ..x86.control import CR4_LA57
from ..x86.entries import PAGE_SIZE
from . import crash_notes

if TYPE_CHECKING:
    import drgn

# Linux on x86-64 loads its modules above this, after its own image.
MODULES_FROM = 0xFFFF_FFFF_A000_0000
MODULES_UNTIL = 0xFFFF_FFFF_FF00_0000
_BANNER = b"Linux version "
_PT_REGS = {
    **{f"r{number}": f"r{number}" for number in range(8, 16)},
    **{name: f"r{name}" for name in "ax bx cx dx si di bp sp ip flags".split()},
}


def import_drgn() -> ModuleType:
    try:
        import drgn
    except ImportError:
        raise Error("this needs drgn: pip install 'backwalk[linux]'") from None
    return drgn


def _new_program(bits: int) -> "drgn.Program":
    import_drgn()
    from drgn import Architecture, Platform, Program

    return Program(Platform(Architecture.X86_64 if bits == 64 else Architecture.I386))


def _add_memory(program: "drgn.Program", machine: MachineState, bits: int) -> None:
    from drgn import FaultError

    def read(address: int, size: int, _offset: int, physical: bool) -> bytes:
        if physical or not address >> 63:
            found = machine.peek(address, size, physical)
        else:
            found = kernel_memory.peek(machine, address, size)
        if len(found) < size:
            raise FaultError(f"no RAM there at time {machine.time}", address + len(found))
        return found

    program.add_memory_segment(0, 2**bits - 1, read)
    program.add_memory_segment(0, 2**bits - 1, read, physical=True)


def _load(module: "drgn.Module", symbols: Symbols) -> None:
    # Backwalk has compared the file with the kernel already, and warned.
    for path in dict.fromkeys([symbols.path, symbols.debug_path]):
        module.try_file(path, force=True)
    if module.wants_debug_file():
        raise ArgumentError(
            f"{symbols.path} has no debug information; Debian's is in linux-image-*-dbg"
        )


def plain_program(machine: MachineState, symbols: Symbols) -> "drgn.Program":
    """One with the file's types and variables, which knows nothing of Linux."""
    program = _new_program(symbols.bits)
    _add_memory(program, machine, symbols.bits)
    module = program.extra_module(symbols.path, create=True)
    with symbols.path.open("rb") as file:
        segments = ELFFile(file).iter_segments("PT_LOAD")
        lowest = min((segment["p_vaddr"] for segment in segments), default=0)
        module.address_range = lowest + symbols.offset * bool(symbols.image), 2**symbols.bits - 1
    _load(module, symbols)
    return program


def _is_not_about_tls(record: logging.LogRecord) -> bool:
    return not re.search("DW_OP_(form|GNU_push)_tls_address", record.getMessage())


def variable_in(program: "drgn.Program", definition: Definition) -> "drgn.Object":
    """With its type from the program, and the address that it has for one thread or CPU."""
    file, symbol, _times = definition
    # drgn asks for a bug report, since it cannot place a thread-local variable.
    logging.getLogger("drgn").addFilter(_is_not_about_tls)
    try:
        kind = program[symbol.name].type_
    except LookupError:
        raise ArgumentError(f"{file.name} has no debug information on {symbol.name!r}") from None
    found: drgn.Object = import_drgn().Object(program, kind, address=symbol.address)
    return found


def stand_in_kernel(machine: Replay, symbols: NamedSymbols, checkpoints: Sequence[int]) -> None:
    """Go to the last checkpoint at which the kernel is mapped."""
    banner = symbols.address_of("linux_banner")
    for time in reversed(checkpoints):
        with suppress(ReplayError):
            machine.seek(time)
            if kernel_memory.peek(machine, banner, len(_BANNER)) == _BANNER:
                return
    which = f" in {symbols.path}" if isinstance(symbols, Symbols) else ""
    raise ArgumentError(f"the kernel{which} does not run in this recording")


def vmcoreinfo(machine: MachineState, symbols: Symbols) -> bytes:
    """What drgn must know of a kernel, which writes it down itself only late in its boot."""

    def number(name: str) -> int:
        return kernel_memory.word(machine, symbols.address_of(name))

    banner = symbols.address_of("linux_banner")
    release = kernel_memory.peek(machine, banner, 128).split()[2]
    cr4 = next(kernel_memory.cpus_reaching(machine, banner)).regs.cr4
    essentials = (
        f"PAGESIZE={PAGE_SIZE}\nKERNELOFFSET={symbols.offset:x}\n"
        f"SYMBOL(swapper_pg_dir)={symbols.address_of('init_top_pgt'):x}\n"
        f"NUMBER(phys_base)={signed(number('phys_base'))}\n"
        f"NUMBER(pgtable_l5_enabled)={bool(cr4 & CR4_LA57):d}\n"
    )
    own = b""
    with suppress(ArgumentError):  # a kernel built without kexec has no such symbol
        own = kernel_memory.peek(machine, number("vmcoreinfo_data"), PAGE_SIZE).partition(b"\0")[0]
    complete = b"KERNELOFFSET=" in own
    return own if complete else b"OSRELEASE=%b\n%b" % (release, essentials.encode())


def _module_symbols(
    program: "drgn.Program", name: str | None, address: int | None, one: bool
) -> Sequence["drgn.Symbol"]:
    """From the tables that the kernel keeps of the modules that are loaded now."""
    from drgn import FaultError
    from drgn.helpers.linux.kallsyms import load_module_kallsyms

    if address is None or address >= MODULES_FROM:
        with suppress(FaultError):
            return list(load_module_kallsyms(program)(program, name, address, one))
    return []


def linux_program(machine: MachineState, symbols: Symbols, core_info: bytes) -> "drgn.Program":
    program = _new_program(64)
    program.set_linux_kernel_custom(crash_notes.CRASH_LINE + core_info, False)
    # After that, so that it replaces drgn's own walk, which knows only the kernel's root.
    _add_memory(program, machine, 64)
    _load(program.main_module("kernel", create=True), symbols)
    program.register_symbol_finder("backwalk_modules", _module_symbols, enable_index=-1)
    crash_notes.add_to(program, machine, symbols)
    return program


def current_stack(program: "drgn.Program", regs: Registers) -> "drgn.StackTrace":
    """From the registers and not from a task, since a CPU has none early in the boot."""
    program.create_loaded_modules()  # so that it unwinds through them
    members = {member: getattr(regs, name) for member, name in _PT_REGS.items()}
    return program.stack_trace(import_drgn().Object(program, "struct pt_regs", members))


def current_task(program: "drgn.Program", per_cpu_offset: int) -> "drgn.Object":
    """As the scheduler has it, like drgn's cpu_curr."""
    task = program["runqueues"].curr
    address = ((task.address_ or 0) + per_cpu_offset) % 2**64
    found: drgn.Object = import_drgn().Object(program, task.type_, address=address)
    return found.read_()
