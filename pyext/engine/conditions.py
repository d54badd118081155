"""Breakpoint conditions, which the engine evaluates. replay/engine/debug/conditions.c runs them."""

import struct
from dataclasses import dataclass
from functools import cache

from ..registers import fields_of

# The engine works this one out from RIP and the base of CS.
_PLACE_OF_PC = slice(0xFFFF, 0xFFFF + 8)


@cache
def _places(layout: str, names: tuple[str, ...]) -> bytes:
    known = fields_of(layout) | {"pc": _PLACE_OF_PC}
    fields = [known.get(name, slice(0, 0)) for name in names]
    places = (struct.pack("<2H", field.start, field.stop - field.start) for field in fields)
    return struct.pack("<I", len(names)) + b"".join(places)


@dataclass(frozen=True, slots=True)
class Condition:
    """An agent expression (GDB manual, appendix F), and the registers that its numbers stand for.

    One that cannot be evaluated, such as one that reads unmapped memory, counts as true.
    """

    bytecode: bytes
    registers: tuple[str, ...] = ()

    def packed(self, state_layout: str) -> bytes:
        record = _places(state_layout, self.registers) + self.bytecode
        return record + bytes(-len(record) % 8)
