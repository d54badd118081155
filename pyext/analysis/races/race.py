"""What `Recording.races` returns."""

from dataclasses import dataclass
from enum import StrEnum

from ...engine.protocol import Access
from ...symbols.loaded import Location


class Benign(StrEnum):
    """Why a race is probably meant.

    - `ATOMIC`: the bytes are a lock or an atomic variable, which locked instructions work on.
    - `WAITING`: the read is that of a loop which waits for the write.
    - `SAME_VALUE`: the write stores the value that was there already.
    - `LINUX`: it is one of the many reads that Linux's own code makes without a lock on purpose.
    """

    ATOMIC = "atomic"
    WAITING = "waiting"
    SAME_VALUE = "same value"
    LINUX = "linux"


@dataclass(frozen=True, slots=True)
class RacingAccess:
    """One side of a `Race`. If you `seek` to its `time`, the next step makes the access.

    It covers `size` bytes at `paddr`, and `value` is what it read or wrote. An instruction that
    does both counts as a write. `stack` has a `Location` for it, and one for each caller.
    """

    time: int
    cpu: int
    rip: int
    paddr: int
    size: int
    access: Access
    locked: bool
    value: int
    stack: tuple[Location, ...]


@dataclass(frozen=True, slots=True)
class Race:
    """Two accesses by different CPUs that could have come in either order, from `Recording.races`.

    `first` is the earlier one. `vaddr` is the address that `second` used, and `variable` is its
    name or None. The same two instructions race `count` times, and this is the most telling time.

    `stall` is the bookmark of a hunt's stall that parked one of the CPUs near its access, or None.
    `steps_from_stall` says how near. `interleaved` means that `first` came between two accesses
    that the other CPU made in quick succession, such as a check and a use. With
    `lost_update`, both CPUs read the bytes and write them back. `benign` is a `Benign`, or None.
    """

    first: RacingAccess
    second: RacingAccess
    vaddr: int
    variable: str | None
    count: int
    stall: str | None
    steps_from_stall: int | None
    interleaved: bool
    lost_update: bool
    benign: Benign | None
