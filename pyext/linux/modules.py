"""The symbols of every module that Linux ever loads, however briefly, and when each one holds."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..engine.protocol import StopReason
from ..symbols.table import Symbol
from ..text.notation import printable
from ..triggers import Trigger
from .program import import_drgn
from .views import KernelReplay

if TYPE_CHECKING:
    import drgn

# Linux calls the first once a module has its symbols, and before any of its code runs. The others
# come when its init sections go, and when the rest does.
_LOADED, _INIT_FREED, _FREED = "module_finalize", "module_arch_freeing_init", "module_arch_cleanup"
_ELF_SYMBOL = struct.Struct("<I2xHQQ")
_FOR_EVER = 2**63


@dataclass
class LoadedSymbol:
    """A module's symbol is at its address from `start` until before `end`."""

    symbol: Symbol
    start: int
    end: int = _FOR_EVER


def _symbols_in(table: "drgn.Object") -> Iterator[Symbol]:
    read = table.prog_.read
    rows = read(table.symtab.value_(), table.num_symtab.value_() * _ELF_SYMBOL.size)
    for name_at, section, address, size in _ELF_SYMBOL.iter_unpack(rows):
        if section and (name := (table.strtab + name_at).string_()):
            yield Symbol(address, size, printable(name.decode(errors="replace")))


class ModuleHistory:
    """It replays only the intervals in which a module comes or goes."""

    def __init__(self) -> None:
        self._loads: defaultdict[str, list[LoadedSymbol]] = defaultdict(list)
        # By the address of its `struct module`: those of its init sections, and the rest.
        self._loaded: dict[int, tuple[list[LoadedSymbol], list[LoadedSymbol]]] = {}
        self._reached: int | None = None

    def loads_of(
        self, name: str, machine: KernelReplay, start: int, end: int
    ) -> list[LoadedSymbol]:
        """Oldest first. `machine` is moved about, from the recording's `start` to its `end`."""
        hooks = {
            symbol.address: symbol.name
            for symbol in map(machine.symbols.find, (_LOADED, _INIT_FREED, _FREED))
            if symbol
        }
        if self._reached is None or self._reached < start:
            self._begin(machine, start)
        elif self._reached < end:
            machine.seek(self._reached)
        triggers = [Trigger(StopReason.BREAKPOINT, address) for address in hooks]
        while self._reached != end:
            if machine.run(end, triggers).reason is StopReason.BREAKPOINT:
                self._note(machine, hooks[machine.regs.pc])
            self._reached = machine.time
        return self._loads.get(name, [])

    def _begin(self, machine: KernelReplay, start: int) -> None:
        from drgn.helpers.linux.module import for_each_module

        self._loads.clear()
        self._loaded.clear()
        machine.seek(start)
        with suppress(import_drgn().FaultError, LookupError):  # the kernel may be yet to start
            for module in for_each_module(machine.program):
                self._add(module, start)
        self._reached = start

    def _add(self, module: "drgn.Object", time: int) -> None:
        with suppress(import_drgn().FaultError):
            core = set(_symbols_in(module.core_kallsyms))
            parts = self._loaded[module.value_()] = [], []
            for symbol in _symbols_in(module.kallsyms):
                self._loads[symbol.name].append(load := LoadedSymbol(symbol, time))
                parts[symbol in core].append(load)

    def _note(self, machine: KernelReplay, hook: str) -> None:
        regs = machine.regs
        if hook == _LOADED:
            self._add(
                import_drgn().Object(machine.program, "struct module *", regs.rdx), machine.time
            )
            return
        init, core = self._loaded.get(regs.rdi, ([], []))
        for load in init + core * (hook == _FREED):
            load.end = min(load.end, machine.time)
