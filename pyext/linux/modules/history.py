"""Every module that Linux ever loads, however briefly, and when each part of it is there."""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ...engine.protocol import StopReason
from ...errors import Error, ReplayError, TimeError
from ...store import Store
from ...symbols import kernel_memory
from ...symbols.table import Symbols
from ...triggers import Trigger
from ..program import import_drgn
from ..views import KernelReplay
from . import layout
from .file import ModuleFile
from .search import ModuleSearch

# Linux calls the first once a module has its addresses, and before any of its code runs. The others
# come when its init sections go, and when the rest does.
_LOADED, _INIT_FREED, _FREED = "module_finalize", "module_arch_freeing_init", "module_arch_cleanup"


class ModuleHistory:
    """It replays only the intervals in which a module comes or goes, and each of them once."""

    def __init__(
        self,
        store: Store,
        symbols: Callable[[], Symbols | None],
        scout: Callable[[], KernelReplay],
        folders: Sequence[Path],
    ) -> None:
        self._store = store
        self._symbols = symbols
        self._scout = scout
        self._folders = folders
        self._search: ModuleSearch | None = None
        self._files: list[ModuleFile] = []
        # By the address of its `struct module`.
        self._loaded: dict[int, ModuleFile] = {}
        # How far the recording has been searched, and for a kernel at which offset.
        self._reached = -1
        self._offset: int | None = None
        # Why some modules are not known.
        self.obstacle: str | None = None

    def files(self, until: int | None = None) -> list[ModuleFile]:
        """Oldest first. A growing recording is searched further if `until` lies in its new part."""
        if until is None or until > self._reached:
            symbols = self._symbols()
            if symbols and symbols.is_linux_64:
                self._store.refresh()
                self._catch_up(symbols)
        return self._files

    def _catch_up(self, symbols: Symbols) -> None:
        start, end = self._store.start, self._store.end
        found = filter(None, map(symbols.find, (_LOADED, _INIT_FREED, _FREED)))
        hooks = {symbol.address: symbol.name for symbol in found}
        if not hooks or (self._reached, self._offset) == (end, symbols.offset):
            return
        search = self._search = self._search or ModuleSearch(self._folders, symbols.path)
        machine = self._scout()
        triggers = [Trigger(StopReason.BREAKPOINT, address) for address in hooks]
        try:
            if self._reached < start or self._offset != symbols.offset:
                self._begin(machine, symbols, search)
            machine.seek(self._reached)
            while self._reached < end:
                if machine.run(end, triggers).reason is StopReason.BREAKPOINT:
                    self._note(machine, hooks[machine.regs.pc], search)
                self._reached = machine.time
        except TimeError:
            pass  # a flight recorder has dropped it, so the next search begins anew
        except ReplayError as error:
            self.obstacle = f"the modules after time {self._reached} are not known: {error}"
            self._reached, self._offset = end, symbols.offset

    def _begin(self, machine: KernelReplay, symbols: Symbols, search: ModuleSearch) -> None:
        machine.seek(self._store.start)
        self._files, self._loaded = [], {}
        head = symbols.find("modules")
        if head and kernel_memory.word(machine, head.address) not in (0, head.address):
            try:
                self._add_loaded(machine, search)
            except Error as error:
                self.obstacle = f"the modules from before the recording are not known: {error}"
        self._reached, self._offset = machine.time, symbols.offset

    def _add_loaded(self, machine: KernelReplay, search: ModuleSearch) -> None:
        damage = import_drgn().FaultError, LookupError, ValueError, AttributeError, struct.error
        from drgn.helpers.linux.module import for_each_module

        with suppress(*damage):
            for module in for_each_module(machine.program):
                with suppress(*damage):
                    found = layout.already_loaded(machine, module)
                    self._add(module.value_(), ModuleFile(found, machine.time, search))

    def _add(self, module: int, file: ModuleFile) -> None:
        self._remove(module, file.times.start)
        self._loaded[module] = file
        self._files.append(file)

    def _remove(self, module: int, time: int) -> None:
        if file := self._loaded.pop(module, None):
            file.end_at(time)

    def _note(self, machine: KernelReplay, hook: str, search: ModuleSearch) -> None:
        regs, now = machine.regs, machine.time
        if hook == _LOADED:
            with suppress(ValueError, LookupError, struct.error):
                found = layout.being_loaded(machine, regs.rdi, regs.rsi, regs.rdx)
                self._add(regs.rdx, ModuleFile(found, now, search))
        elif hook == _FREED:
            self._remove(regs.rdi, now)
        elif (file := self._loaded.get(regs.rdi)) and (
            rest := file.layout.without_init()
        ) != file.layout:
            self._add(regs.rdi, ModuleFile(rest, now, search))
