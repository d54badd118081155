"""Finds each load of an EFI program, however brief, by the run of its first instruction.

The firmware puts an image on a page boundary, so that instruction has a known place in its page. An
interval's summary tells in which pages that place ran. Only if it was also written, or holds the
instruction at the checkpoint, is the interval replayed.
"""

import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

from ...engine.conditions import Condition
from ...engine.messages import CodePage
from ...engine.protocol import StopReason
from ...errors import ReplayError, SymbolWarning, TimeError
from ...host import cache
from ...store import Store
from ...text.notation import printable
from ...triggers import Trigger
from ...x86.entries import PAGE_SIZE
from ..elf_files import debug_file_of
from ..loaded import FOR_EVER, LoadedFile
from ..table import Symbols
from ..views import Replay
from .image import Image, images_in

# No RAM lies here, and a summary counts all of ROM as written.
_FIRMWARE = range(0xFEC0_0000, 1 << 32)
_LINE = 64
_SIGN = 8
_SAMPLE = 32
# Of GDB's agent expressions.
_CONSTANT, _LOAD, _AND, _EQUAL, _END = b"\x25", b"\x1a", b"\x0f", b"\x13", b"\x27"


class ImageFile(LoadedFile):
    """One load of an image. `number` counts them from 1."""

    def __init__(self, image: Image, base: int, start: int, number: int) -> None:
        self.image, self.base, self._number = image, base, number
        name, offset = printable(image.path.name), base - image.linked_base
        super().__init__(name, image.path, offset, range(start, FOR_EVER))

    @cached_property
    def path(self) -> Path:
        """A debugger tells its libraries apart by their paths, so each load has a link."""
        elf = self.image.elf_path.resolve()
        link = cache.folder_for_symbols(elf) / f"{self.image.path.name}@{self._number}"
        return cache.entry_on_disk(link, lambda draft: draft.symlink_to(elf))

    @property
    def debug_path(self) -> Path:
        """LLDB loses the place of a file whose debug file is that file under another name."""
        symbols = self.symbols
        return self.path if symbols.debug_path == symbols.path else symbols.debug_path

    @cached_property
    def symbols(self) -> Symbols:
        elf = self.image.elf_path
        symbols = Symbols(elf, self.offset, debug_file_of(elf))
        symbols.image = self.image.path
        return symbols

    def overlaps(self, other: "ImageFile") -> bool:
        return (
            self.base < other.base + other.image.size and other.base < self.base + self.image.size
        )


class _Entry:
    """How an image's first instruction is known."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.in_page = image.entry % PAGE_SIZE
        self.line = 1 << self.in_page // _LINE
        code = image.code_at(image.entry, _SIGN)
        self._mask = int.from_bytes(image.fixed_part(image.entry, b"\xff" * len(code)), "little")
        self._sign = int.from_bytes(code, "little") & self._mask

    def is_at(self, machine: Replay, address: int) -> bool:
        return int.from_bytes(machine.peek(address, _SIGN), "little") & self._mask == self._sign

    def trigger(self, address: int) -> Trigger:
        """Other code has instructions at such addresses too, and some of it is hot."""
        at, mask, sign = (
            _CONSTANT + struct.pack(">Q", n) for n in (address, self._mask, self._sign)
        )
        condition = Condition(at + _LOAD + mask + _AND + sign + _EQUAL + _END)
        return Trigger(StopReason.BREAKPOINT, address, condition=condition)


def _is_loaded_at(image: Image, machine: Replay, base: int) -> bool:
    return base >= 0 and image.is_in(lambda start, size: machine.peek(base + start, size))


def _samples(image: Image) -> Iterator[tuple[int, bytes]]:
    """The first bytes of its code in each page."""
    for first, data in image.code.items():
        for page in range(first - first % PAGE_SIZE, first + len(data), PAGE_SIZE):
            start = max(page, first)
            yield start, data[start - first :][:_SAMPLE]


class ImageHistory:
    """The loads of the symbol file, if that is an image, and of the images in some folders.

    A load lasts until its image is loaded elsewhere, or another image is loaded over it. The symbol
    file's first load counts from the start, so that its names can be used before it runs.
    """

    def __init__(
        self,
        store: Store,
        main: Image | None,
        folders: Sequence[Path],
        scout: Callable[[], Replay],
    ) -> None:
        self.main = main
        self._store = store
        self._folders = folders
        self._scout = scout
        self._files: list[ImageFile] = []
        self._reached = -1
        # The main image where it was linked, for as long as no load is known.
        self._unplaced = ImageFile(main, main.linked_base, 0, 0) if main else None

    @cached_property
    def _entries(self) -> list[_Entry]:
        """A build has several copies of each image, and the first stands for them all."""
        images = [*filter(None, [self.main]), *(i for f in self._folders for i in images_in(f))]
        distinct = {tuple(image.code.items()): image for image in reversed(images)}
        return [_Entry(image) for image in reversed(distinct.values()) if image.code]

    @property
    def may_have_loads(self) -> bool:
        return bool(self.main or self._entries)

    def files(self, until: int | None = None) -> list[ImageFile]:
        """Oldest first. A growing recording is searched further if `until` lies in its new part."""
        if self.may_have_loads and (until is None or until > self._reached):
            self._store.refresh()
            if self._reached < self._store.end:
                self._catch_up()
        return [*filter(None, [self._unplaced]), *self._files]

    def main_at(self, time: int) -> ImageFile:
        """Its latest load by then."""
        known = self.files(None if self._unplaced else time)
        loads = [file for file in known if file.image is self.main]
        return [loads[0], *(file for file in loads if file.times.start <= time)][-1]

    def _catch_up(self) -> None:
        store = self._store
        spans = [range(*ends) for ends in pairwise(store.checkpoints)]
        try:
            if self._reached < store.start and store.start:
                self._add_earlier_loads(spans)
            for span in spans:
                if span.stop > self._reached:
                    self._search(span)
                    self._reached = span.stop
        except TimeError:
            return  # a flight recorder has dropped it, so the next search begins anew
        except ReplayError as error:
            message = f"the EFI programs after time {max(self._reached, 0)} are not known: {error}"
            warnings.warn(message, SymbolWarning, stacklevel=2)
        self._reached = store.end
        if self._unplaced and not store.live:
            warnings.warn(
                f"{self._unplaced.image.path} never starts in the recording, so its symbols are "
                "where it was linked; the guest may have run another build of it",
                SymbolWarning,
                stacklevel=2,
            )

    def _pages_in(self, span: range) -> list[CodePage]:
        pages = self._scout()._code_pages(self._store.interval_at(span.start))
        return [page for page in pages if page.address not in _FIRMWARE]

    def _add_earlier_loads(self, spans: list[range]) -> None:
        """They are in memory at the start. Unlike a copy of the file, some of their code runs."""
        machine = self._scout()
        machine.seek(self._store.start)
        samples = [(one.image, *sample) for one in self._entries for sample in _samples(one.image)]
        for page in dict.fromkeys(one.address for span in spans for one in self._pages_in(span)):
            content = machine.peek(page, PAGE_SIZE)
            for image, start, sample in samples:
                base = page - start // PAGE_SIZE * PAGE_SIZE
                if content.startswith(sample, start % PAGE_SIZE):
                    self._add_if_there(image, machine, base)

    def _search(self, span: range) -> None:
        ran = [
            (entry, page.address + entry.in_page, bool(page.stored & entry.line))
            for page in self._pages_in(span)
            for entry in self._entries
            if page.ran & entry.line
        ]
        if not ran:
            return
        machine = self._scout()
        machine.seek(span.start)
        suspects = [(one, at) for one, at, is_new in ran if is_new or one.is_at(machine, at)]
        triggers = [entry.trigger(address) for entry, address in suspects]
        run = partial(machine.run, span.stop, triggers)
        while suspects:
            pc = machine.regs.pc
            for entry in (entry for entry, address in suspects if address == pc):
                self._add_if_there(entry.image, machine, pc - entry.image.entry)
            if run().reason is not StopReason.BREAKPOINT:
                break

    def _add_if_there(self, image: Image, machine: Replay, base: int) -> None:
        present = [file for file in self._files if machine.time in file.times]
        is_known = any((file.image, file.base) == (image, base) for file in present)
        if is_known or not _is_loaded_at(image, machine, base):
            return
        is_first = image is self.main and self._unplaced
        number = 1 + sum(file.image is image for file in self._files)
        new = ImageFile(image, base, 0 if is_first else machine.time, number)
        for old in present:
            if old.image is image or old.overlaps(new):
                old.times = range(old.times.start, machine.time)
        self._files.append(new)
        if is_first:
            self._unplaced = None
