"""Linux's own unwind table, ORC, as DWARF's call frame information.

The compiler describes no assembly code, and so none of the ways into the kernel. Nor does it know
that inline assembly moves a handler to the interrupt stack. Linux's objtool describes both.
"""

import re
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from .call_frames import Cfa, FrameTable, Function, How, Row, Rule
from .frame_writing import AT_ENTRY, DEREFERENCE, RBP, RIP, RSP, greater_of, plus, register_plus
from .table import Symbol

_ENTRY = struct.Struct("<2h2B")
# ORC's numbers for where an address comes from, and DWARF's for those that are a register.
_CALLERS_RSP, _BP, _AT_BP, _AT_SP = 1, 4, 8, 9
_REGISTERS = {2: 1, 3: 5, _BP: RBP, 5: RSP, 6: 10, 7: 13}
# The DWARF numbers of the members of struct pt_regs. orig_ax is no register.
_PT_REGS = (15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5, None, RIP, 51, 49, RSP, 52)
_CALLEE_SAVED = (3, 12, 13, 14, 15)
# These are called like any function, though objtool gives up on their tricks.
_THUNK = re.compile(r"thunk|^(?:srso|retbleed|zen)_")
_PADDING = ("__pfx_", "__cfi_")
OUTERMOST = Row(0, Cfa(RSP, 8), {RIP: Rule(How.LOST)})


class _Kind(Enum):
    CALL = auto()
    # A struct pt_regs is on the stack, or only the part of it that the CPU pushed.
    REGISTERS = auto()
    INTERRUPT = auto()


class OrcTable(NamedTuple):
    """The address and the content of .orc_unwind_ip, and the content of .orc_unwind."""

    address: int
    places: bytes
    entries: bytes


def is_entry_frame(row: Row) -> bool:
    """Whether the registers of interrupted code, or of a system call, are on the stack."""
    return RSP in row.rules and row.rules[RSP].how is How.AT_EXPRESSION


def _saved_registers(base: int, offset: int, members: tuple[int | None, ...]) -> Row:
    """Those that have been popped are back in their registers."""
    rules = {
        register: Rule(How.AT_EXPRESSION, 0, register_plus(base, offset + 8 * word))
        for word, register in enumerate(members)
        if register is not None and offset + 8 * word >= 0
    }
    # With the caller's RSP as the CFA, a frame keeps its identity while it changes stacks.
    return (
        Row(0, Cfa(expression=rules[RSP].expression + DEREFERENCE), rules)
        if RSP in rules
        else OUTERMOST
    )


def _called(base: int, offset: int, bp_base: int, bp_offset: int) -> Row:
    if base == _AT_SP:
        cfa = Cfa(expression=register_plus(RSP, 0) + DEREFERENCE + plus(offset))
    elif base == _AT_BP:
        cfa = Cfa(expression=register_plus(RBP, offset) + DEREFERENCE)
    elif offset < 0:
        cfa = Cfa(expression=register_plus(_REGISTERS[base], offset))
    else:
        cfa = Cfa(_REGISTERS[base], offset)
    rules = dict(AT_ENTRY.rules)
    if cfa != AT_ENTRY.cfa:  # ORC does not say which of these it has pushed
        rules |= dict.fromkeys(_CALLEE_SAVED, Rule(How.LOST))
    if bp_base == _CALLERS_RSP:
        rules[RBP] = Rule(How.AT_OFFSET, bp_offset)
    elif bp_base == _BP:
        rules[RBP] = Rule(How.AT_EXPRESSION, 0, register_plus(RBP, bp_offset))
    return Row(0, cfa, rules)


def _off_stack(row: Row, rising: bool) -> Row:
    """The compiler's row, for where RSP points to its own old value on the interrupt stack."""
    if row.cfa.expression or row.cfa.register != RSP:
        return row
    cfa = register_plus(RSP, 0) + DEREFERENCE + plus(row.cfa.offset)
    if not rising:
        return row._replace(cfa=Cfa(expression=cfa))
    rules = {
        number: Rule(How.AT_EXPRESSION, 0, cfa + plus(rule.number))
        if rule.how is How.AT_OFFSET
        else rule
        for number, rule in row.rules.items()
    }
    rules[RSP] = Rule(How.IS_EXPRESSION, 0, cfa)
    return Row(row.address, Cfa(expression=greater_of(cfa, register_plus(RSP, 8))), rules)


def _functions(symbols: Iterable[Symbol], code: Sequence[range]) -> Iterator[tuple[str, range]]:
    """A label seems to reach to the end of its section. Outside a function, it begins one."""
    ends = {extent.stop for extent in code}
    listed = sorted(
        (one for one in symbols if any(one.address in extent for extent in code)),
        key=lambda one: (one.address, one.address + one.size in ends, -one.size),
    )
    starts, reached = [one.address for one in listed], 0
    for address, size, name in listed:
        if address >= reached:
            reached, following = address + size, bisect_right(starts, address)
            if reached in ends and following < len(starts):
                reached = min(reached, starts[following])
            yield name, range(address, reached)


class Orc:
    def __init__(self, table: OrcTable) -> None:
        count = min(len(table.places) // 4, len(table.entries) // _ENTRY.size)
        distances = array("i", table.places[: 4 * count])
        addresses = [table.address + 4 * n + distance for n, distance in enumerate(distances)]
        self._entries = table.entries
        bases = table.entries[4 :: _ENTRY.size]
        # The end of one section may lie at the start of the next, which then counts.
        self._order = sorted(range(count), key=lambda n: 2 * addresses[n] + bool(bases[n]))
        self._addresses = [addresses[n] for n in self._order]
        self._switches = [addresses[n] for n in range(count) if bases[n] & 15 == _AT_SP]
        # Nearly all are calls. Linux 6.4 changed their number from 0 to 2, and widened the field.
        kinds = table.entries[5 :: _ENTRY.size]
        self._first_kind, self._kind_mask = (2, 7) if 2 * kinds.count(2) > count // 2 else (0, 3)

    def _entry(self, index: int) -> tuple[int, ...]:
        return _ENTRY.unpack_from(self._entries, self._order[index] * _ENTRY.size)

    def _row(self, index: int) -> Row | None:
        offset, bp_offset, bases, flags = self._entry(index)
        bp_base, base = divmod(bases, 16)
        number = (flags & self._kind_mask) - self._first_kind
        if number not in range(len(_Kind)) or base not in (*_REGISTERS, _AT_BP, _AT_SP):
            return None
        if (kind := list(_Kind)[number]) is _Kind.CALL:
            return _called(base, offset, bp_base, bp_offset)
        members = _PT_REGS if kind is _Kind.REGISTERS else _PT_REGS[_PT_REGS.index(RIP) :]
        return _saved_registers(_REGISTERS[base], offset, members) if base in _REGISTERS else None

    def _indexes(self, extent: range) -> range:
        first = bisect_right(self._addresses, extent.start) - 1
        return range(max(first, 0), bisect_left(self._addresses, extent.stop))

    def _function(self, name: str, extent: range) -> Function | None:
        # Those that objtool never saw have an empty entry, and a debugger's guess is better.
        if not any(self._entry(index)[2:] != (0, 0) for index in self._indexes(extent)):
            return None
        unknown = AT_ENTRY if _THUNK.search(name) else OUTERMOST
        rows = {
            max(self._addresses[index], extent.start): self._row(index) or unknown
            for index in self._indexes(extent)
        }
        listed = [row._replace(address=address) for address, row in rows.items()]
        is_signal = any(map(is_entry_frame, listed))
        return Function(extent, listed, is_signal) if extent.start in rows else None

    def undescribed(
        self, symbols: Iterable[Symbol], code: Sequence[range], table: FrameTable
    ) -> Iterator[Function]:
        """The functions in the sections `code` that the table lacks."""
        for name, extent in _functions(symbols, code):
            is_wanted = not name.startswith(_PADDING) and not table.entry_at(extent.start)
            if is_wanted and (function := self._function(name, extent)):
                yield function

    def corrected(self, table: FrameTable, rising: bool) -> Iterator[Function]:
        """The table's functions that change stacks.

        If `rising`, no frame's CFA is below its callee's, which gdb would take for a corrupt stack.
        """
        for entry in sorted(set(filter(None, map(table.entry_at, self._switches)))):
            if function := table.function_at(entry.start):
                indexes = self._indexes(function.extent)
                cuts = {row.address for row in function.rows} | {
                    self._addresses[n] for n in indexes
                }
                rows = []
                for address in sorted(cut for cut in cuts if cut in function.extent):
                    row = function.row_at(address)._replace(address=address)
                    base = self._entry(bisect_right(self._addresses, address) - 1)[2] & 15
                    rows.append(_off_stack(row, rising) if base == _AT_SP else row)
                yield function._replace(rows=rows)
