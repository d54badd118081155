"""One load of a module as a `LoadedFile`. Its ELF file is made only when something reads it."""

import re
import warnings
from functools import cached_property
from pathlib import Path

from ...errors import SymbolWarning
from ...host import cache, memory_files
from ...symbols.loaded import FOR_EVER, LoadedFile
from ...symbols.table import Symbol, SymbolTable
from . import linking
from .layout import Layout
from .search import DAMAGE, ModuleSearch, content_of

# Raise it when the linked files change, so that the cache holds no old ones.
_REVISION = 1


class ModuleFile(LoadedFile):
    def __init__(self, layout: Layout, start: int, search: ModuleSearch) -> None:
        super().__init__(layout.name, Path(), times=range(start, FOR_EVER))
        self.layout = layout
        self._search = search
        self._extents = [section.extent for section in layout.sections]
        # Its path may be asked for after an encrypted recording has been closed.
        self._entry = memory_files.in_place_of if memory_files.are_required else cache.entry

    def end_at(self, time: int) -> None:
        self.times = range(self.times.start, time)

    def _link(self, source: Path | None, output: Path) -> None:
        content = None
        try:
            content = content_of(source) if source else None
            linking.link(self.layout, content, output)
        except DAMAGE as error:
            if not source or (content is not None and isinstance(error, OSError)):
                raise
            warnings.warn(f"{source} is damaged: {error}", SymbolWarning, stacklevel=2)
            linking.link(self.layout, None, output)

    @cached_property
    def path(self) -> Path:
        source = self._search.file_of(self.layout)
        folder = cache.folder_for(
            "module", _REVISION, self.layout, source and (source, source.stat()[6:9:2])
        )
        # The name is the guest's.
        name = re.sub(r"[^A-Za-z0-9_]", "_", self.name)[:64] or "module"
        # Without the .ko, a user may add it by hand, and LLDB refuses two files of one name.
        name += ".ko" if source else ".ko.symbols"
        return self._entry(folder / name, lambda draft: self._link(source, draft))

    @cached_property
    def _table(self) -> SymbolTable:
        return SymbolTable(self.layout.symbols)

    def holds(self, address: int) -> bool:
        return any(address in extent for extent in self._extents)

    def symbol_at(self, address: int) -> Symbol | None:
        return self._table.at(address)

    def _symbols_named(self, name: str, clones: bool) -> list[Symbol]:
        return self._table.named(name, clones)
