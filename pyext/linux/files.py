"""Which files are loaded where at a time, and from that what an address or a name means then."""

import importlib.util
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property

from ..errors import SymbolWarning
from ..symbols.efi.loads import ImageHistory
from ..symbols.loaded import Definition, LoadedFile, Location
from ..symbols.table import Symbols
from ..symbols.unwinding import Unwinder
from ..symbols.views import CpuState
from .modules import ModuleHistory
from .program import MODULES_FROM, MODULES_UNTIL
from .views import KernelReplay

_NO_DRGN = (
    "the symbols of modules need drgn unless the recording has their load: "
    "pip install 'backwalk[linux]'"
)


def _has_drgn() -> bool:
    with suppress(ValueError):
        return bool(importlib.util.find_spec("drgn"))
    return False


class LoadedFiles:
    """The symbol file, Linux's modules, EFI programs, and the files of a CPU's process."""

    def __init__(
        self, symbols: Callable[[], Symbols | None], modules: ModuleHistory, images: ImageHistory
    ) -> None:
        self.modules = modules
        self.images = images
        # Gives the program and the libraries of the process that is on a CPU now.
        self.user_files: Callable[[KernelReplay, int], Iterable[LoadedFile]] = lambda _m, _cpu: ()
        self._symbols = symbols
        self._kernel: LoadedFile | None = None
        self._has_warned = False

    @property
    def kernel(self) -> LoadedFile | None:
        """The symbol file, unless it is an EFI program, which moves as a module does."""
        symbols = None if self.images.main else self._symbols()
        if symbols and not (self._kernel and self._kernel.symbols is symbols):
            self._kernel = LoadedFile.of(symbols)
        return self._kernel

    def loads(self, until: int | None = None) -> list[LoadedFile]:
        """Of modules and of EFI programs. A growing recording is searched as far as `until`."""
        return [*self.images.files(until), *self.modules.files(until)]

    def modules_at(self, time: int) -> list[LoadedFile]:
        return [file for file in self.loads(time) if time in file.times]

    def _of_process(self, machine: KernelReplay, cpu: int | None) -> Iterable[LoadedFile]:
        return self.user_files(machine, machine.cpu if cpu is None else cpu)

    def at(self, machine: KernelReplay, cpu: int | None = None) -> list[LoadedFile]:
        """The process's files are those on `cpu`, or else on the running CPU."""
        kernel = [self.kernel] if self.kernel else []
        return [*kernel, *self.modules_at(machine.time), *self._of_process(machine, cpu)]

    def _likely(
        self, when: KernelReplay | int, address: int, cpu: int | None
    ) -> Iterator[LoadedFile]:
        """Lazily, since most addresses are the kernel's, and the others cost a search."""
        if kernel := self.kernel:
            yield kernel
        time = when if isinstance(when, int) else when.time
        if MODULES_FROM <= address < MODULES_UNTIL and kernel and kernel.symbols.linux_text:
            yield from self.modules_at(time)
            self._warn_of_unknown_modules()
        elif not address >> 63:
            yield from () if isinstance(when, int) else self._of_process(when, cpu)
            yield from (file for file in self.images.files(time) if time in file.times)

    def _warn_of_unknown_modules(self) -> None:
        if not self._has_warned and (why := self.modules.obstacle if _has_drgn() else _NO_DRGN):
            self._has_warned = True
            warnings.warn(why, SymbolWarning, stacklevel=2)

    def locate(
        self,
        when: KernelReplay | int,
        address: int,
        cpu: int | None = None,
        is_return: bool = False,
    ) -> Location:
        """`when` is a machine or a time. Only with a machine is there a process to look in."""
        return Location.among(self._likely(when, address, cpu), address, is_return)

    @cached_property
    def _unwinder(self) -> Unwinder:
        return Unwinder(self._symbols())

    def backtrace(
        self, time: int, cpu: CpuState, of_process: Callable[[], Iterable[LoadedFile]]
    ) -> list[Location]:
        """`of_process` gives the user's files, and is called only if the stack leads there."""
        user_files = cache(lambda: list(of_process()))

        def locate(address: int, is_return: bool) -> Location:
            found = self.locate(time, address, is_return=is_return)
            if found.file or address >> 63:
                return found
            return Location.among(user_files(), address, is_return)

        return list(self._unwinder.frames(cpu, locate))

    def definitions(self, name: str, clones: bool = False) -> list[Definition]:
        """The kernel's, and then those of each load of a module, oldest first."""
        found = self.kernel.definitions(name, clones) if self.kernel else []
        for file in self.loads():
            for new in file.definitions(name, clones):
                # What outlasts its module's init sections is still the same definition.
                for index, old in enumerate(found):
                    if (old.symbol, old.times.stop) == (new.symbol, new.times.start):
                        found[index] = new._replace(times=range(old.times.start, new.times.stop))
                        break
                else:
                    found.append(new)
        return found
