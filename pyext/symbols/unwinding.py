"""Follows a stack outwards by the call frame information of the files that are loaded."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial

from . import isolation
from .call_frames import Cfa, FrameTable, Function, How, Row, Rule
from .elf_files import section_of
from .expressions import evaluate
from .frame_writing import debug_frame
from .kernel_frames import KernelFrames
from .loaded import LoadedFile, Location
from .table import Symbols
from .thunks import is_in_thunk
from .views import CpuState

# The registers in the order of DWARF's numbers.
_REGISTERS = {
    32: "rax rcx rdx rbx rsp rbp rsi rdi rip".split(),
    64: "rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip".split(),
}
# A corrupt stack can lead in a circle.
_MOST_FRAMES = 1024
_MOST_PADDING = 15

# From an address, and whether it is a return address.
Locator = Callable[[int, bool], Location]
_Values = dict[int, int]


class _Tables:
    """Those of one file."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols

    @cached_property
    def _tables(self) -> list[FrameTable]:
        symbols, word = self._symbols, self._symbols.bits // 8
        if symbols.is_linux_64:
            kernel = KernelFrames(symbols)
            return [FrameTable(debug_frame([*kernel.missing(), *kernel.corrected()])), kernel.own]
        # When the debug information is split off, .eh_frame stays in the stripped file.
        address, content = section_of(symbols.path, ".eh_frame")
        own = FrameTable(section_of(symbols.debug_path, ".debug_frame")[1], word)
        return [own, FrameTable(content, word, address)]

    def described(self) -> list[tuple[int, int]]:
        entries = sorted(entry for table in self._tables for entry in table.entries)
        spans: list[tuple[int, int]] = []
        for start, stop, _offset in entries:
            if spans and start - spans[-1][1] <= _MOST_PADDING:
                start, stop = spans[-1][0], max(spans.pop()[1], stop)
            spans.append((start, stop))
        return spans

    def function_at(self, linked: int) -> Function | None:
        return next(filter(None, (table.function_at(linked) for table in self._tables)), None)


def described_code(file: LoadedFile) -> list[tuple[int, int]]:
    """The start and the end of each stretch that has call frame information, in the guest."""
    spans = _Tables(file.symbols).described()
    return [(start + file.offset, stop + file.offset) for start, stop in spans]


def _word_at(cpu: CpuState, size: int, address: int) -> int:
    address %= 2 ** (8 * size)
    found = isolation.peek(cpu, address, min(size, 2**64 - address))
    if len(found) < size:
        raise LookupError(f"{address:#x} is not mapped")
    return int.from_bytes(found, "little")


def _restored(rule: Rule, frame: int, values: _Values, word_at: Callable[[int], int]) -> int:
    if rule.how is How.LOST:
        raise LookupError("the register was not saved")
    if rule.how is How.IN_REGISTER:
        return values[rule.number]
    found = evaluate(rule.expression, values, word_at, frame + rule.number)
    return word_at(found) if rule.how in (How.AT_OFFSET, How.AT_EXPRESSION) else found


def _callers_values(row: Row, values: _Values, sp: int, word_at: Callable[[int], int]) -> _Values:
    register, offset, expression = row.cfa
    frame = evaluate(expression, values, word_at) if expression else values[register] + offset
    found = {number: value for number, value in values.items() if number not in row.rules}
    found[sp] = frame
    for number, rule in row.rules.items():
        with suppress(LookupError):
            found[number] = _restored(rule, frame, values, word_at)
    return found


class Unwinder:
    """It keeps the tables of each file that it has met."""

    def __init__(self, symbols: Symbols | None) -> None:
        self._own = [LoadedFile.of(symbols)] if symbols else []
        self._bits = symbols.bits if symbols else 64
        self._tables: dict[LoadedFile, _Tables] = {}

    def _row_at(self, place: Location, address: int) -> tuple[Row, bool] | None:
        """And whether the caller was interrupted."""
        if not (file := place.file):
            return None
        if file not in self._tables:
            self._tables[file] = _Tables(file.symbols)
        function = self._tables[file].function_at(address - file.offset)
        return (function.row_at(address - file.offset), function.is_signal) if function else None

    def frames(self, cpu: CpuState, locate: Locator) -> Iterator[Location]:
        """Innermost first. It ends at the first function that no table describes."""
        names, size = _REGISTERS[self._bits], self._bits // 8
        sp, pc, word_at = names.index("rsp"), names.index("rip"), partial(_word_at, cpu, size)
        values = {number: getattr(cpu.regs, name) for number, name in enumerate(names)}
        just_called = Row(0, Cfa(sp, size), {pc: Rule(How.AT_OFFSET, -size)})
        place, is_return = locate(values[pc], False), False
        for _ in range(_MOST_FRAMES):
            yield place
            described = self._row_at(place, place.address - is_return)
            if not described and (is_return or not _was_just_called(cpu, place)):
                return
            row, was_interrupted = described or (just_called, False)
            try:
                values = _callers_values(row, values, sp, word_at)
                address = values[pc]
            except LookupError:
                return
            # Only what a call has pushed is a return address. SYSCALL leaves its own in RCX.
            is_return = (
                not was_interrupted and row.rules.get(pc, Rule(How.LOST)).how is How.AT_OFFSET
            )
            if is_return and not address:
                return
            place = locate(address, is_return)
            # The tables seldom mark the outermost frame, above which lies anything.
            if is_return and not _is_in_code(place):
                return

    def return_addresses(self, cpu: CpuState) -> Iterator[int]:
        """Within the symbol file alone."""
        _own, *callers = self.frames(cpu, partial(Location.among, self._own))
        return (place.address for place in callers)


def _is_in_code(place: Location) -> bool:
    return bool(place.file and place.file.symbols.is_code(place.address - 1))


def _was_just_called(cpu: CpuState, place: Location) -> bool:
    """Through a bad pointer, such as to address 0, or into a thunk that no file has."""
    if place.file:
        return not place.file.symbols.is_code(place.address)
    peek = partial(isolation.peek, cpu)
    return not peek(place.address, 1) or is_in_thunk(place, peek)
