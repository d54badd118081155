"""The CPU's registers at one time."""

from copy import copy
from functools import cache

from .x86.control import EFER_LMA

_ALIASES = {"eflags": "rflags"}
_SEGMENT_64_BIT = 1 << 21
_SEGMENT_32_BIT = 1 << 22


@cache
def fields_of(layout: str) -> dict[str, slice]:
    """Where each register lies in the engine's state of the CPU."""
    fields, offset = {}, 0
    for name, size in map(str.split, layout.splitlines()):
        fields[name] = slice(offset, offset + int(size))
        if name.startswith("ymm"):
            fields[f"x{name[1:]}"] = slice(offset, offset + 16)
        offset += int(size)
    return fields | {alias: fields[name] for alias, name in _ALIASES.items()}


class Registers:
    """The CPU's registers at one time.

    Each register is an attribute that holds an unsigned integer. `dir(machine.regs)` lists them.

    >>> hex(machine.regs.rip), hex(machine.regs.cr3), machine.regs.cs
    ('0xffffffff81a2e1c4', '0x2a10000', 16)
    """

    __slots__ = ("_fields", "_state")

    def __init__(self, layout: str, state: bytes) -> None:
        self._fields = fields_of(layout)
        self._state = state

    def __getattr__(self, name: str) -> int:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(f"there is no register {name!r}")
        return int.from_bytes(self._state[self._fields[name]], "little")

    def __dir__(self) -> list[str]:
        return [*self._fields, "code_bits", "pc"]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Registers) and self._state == other._state

    def __hash__(self) -> int:
        return hash(self._state)

    def __repr__(self) -> str:
        return f"<Registers rip={self.rip:#x} rsp={self.rsp:#x} cr3={self.cr3:#x}>"

    def _replace(self, **values: int) -> "Registers":
        state = bytearray(self._state)
        for name, value in values.items():
            place = self._fields[name]
            size = place.stop - place.start
            state[place] = (value % 256**size).to_bytes(size, "little")
        changed = copy(self)
        changed._state = bytes(state)
        return changed

    @property
    def code_bits(self) -> int:
        """Whether the CPU decodes the next instruction as 16-, 32- or 64-bit code."""
        if self.efer & EFER_LMA and self.cs_flags & _SEGMENT_64_BIT:
            return 64
        return 32 if self.cs_flags & _SEGMENT_32_BIT else 16

    @property
    def pc(self) -> int:
        """The linear address of the next instruction: RIP, plus the base of CS."""
        return self.rip if self.code_bits == 64 else (self.cs_base + self.rip) % 2**32
