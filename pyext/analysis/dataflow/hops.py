"""What `Machine.dataflow` returns."""

from dataclasses import dataclass, field
from enum import StrEnum

from ...symbols.loaded import Location
from .cells import Cell


class HopKind(StrEnum):
    """What a `Hop` did with the value. Each member equals its name as a string, such as "copied".

    These have a `source`, and the value is followed further:

    - `COPIED`: the bytes were moved unchanged.
    - `REARRANGED`: they were reversed, repeated or shuffled, as by BSWAP, REP STOS or PSHUFD.
    - `ZERO_EXTENDED`, `SIGN_EXTENDED`: the low bytes were copied, and the others were made here.

    These are where the bytes began:

    - `COMPUTED`: the instruction made them from its `inputs`. A constant has none.
    - `PORT`, `MMIO`: the instruction read them from a device, at `device_address`.
    - `DMA`, `MMU`: a device wrote them, or a page walk set a bit in them.
    - `RESET`: a reset of the CPU put them into the register.
    - `INITIAL`: they were there at the start of the recording.
    - `UNKNOWN`: they changed in this step in another way, such as by a change of the memory map.
    """

    COPIED = "copied"
    REARRANGED = "rearranged"
    ZERO_EXTENDED = "zero-extended"
    SIGN_EXTENDED = "sign-extended"
    COMPUTED = "computed"
    PORT = "port"
    MMIO = "mmio"
    DMA = "dma"
    MMU = "mmu"
    RESET = "reset"
    INITIAL = "initial"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Operand:
    """Some bytes of a register or of memory at one time. `Machine.dataflow` can start from it.

    In a register, they are `size` bytes from `offset` in `register`, such as "eax" or "xmm1", of
    the CPU with the number `cpu`. In memory, `register` is None, `paddr` is the physical address of
    the first byte, and `vaddr` is the address that the instruction used, if there is one.
    `value` is the bytes as a little-endian number, or None if the replay does not have them.
    """

    time: int
    cpu: int
    size: int
    value: int | None
    register: str | None = None
    offset: int = 0
    vaddr: int | None = None
    paddr: int | None = None
    # Those of memory have physical addresses. There are none if the value cannot be followed.
    _cells: tuple[Cell, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Hop:
    """One step that moved or made bytes of a value.

    At `time` the step has not happened yet, and `rip` is the instruction that is about to run.
    `instruction` is its text, or says in brackets what happens in its place. `location` names
    its address as it was at that time.

    The bytes went from `source` to `target`. `offsets` says which bytes of the value that you
    asked about they became, since the parts of a value can come from different places.
    """

    time: int
    cpu: int
    rip: int
    location: Location = field(compare=False)
    instruction: str
    kind: HopKind
    offsets: tuple[int, ...]
    target: Operand
    source: Operand | None = None
    inputs: tuple[Operand, ...] = ()
    device_address: int | None = None

    @property
    def function(self) -> str | None:
        """The symbol that covers the instruction, or None."""
        return self.location.function

    @property
    def file(self) -> str | None:
        """Its source file, or None. This needs DWARF and drgn."""
        return self.location.line.file if self.location.line else None

    @property
    def line(self) -> int | None:
        """The number of its line in that file, or None."""
        return self.location.line.line if self.location.line else None
