"""Breakpoint conditions, which the engine evaluates. replay/engine/debug/conditions.c runs them."""

from dataclasses import dataclass
from functools import cache

from ..registers import fields_of
from .protocol import CONDITION, PLACE_OF_PC, REGISTER_PLACE


@cache
def _places(layout: str, names: tuple[str, ...]) -> bytes:
    known = fields_of(layout) | {"pc": slice(PLACE_OF_PC, PLACE_OF_PC + 8)}
    fields = [known.get(name, slice(0, 0)) for name in names]
    places = (REGISTER_PLACE.pack(field.start, field.stop - field.start) for field in fields)
    return CONDITION.pack(len(names)) + b"".join(places)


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
