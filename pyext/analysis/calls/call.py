"""One call of a function, as the API gives it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any


@dataclass(frozen=True, slots=True)
class Call:
    """A call of `function`, from `Recording.calls`.

    At `time`, the function's first instruction is next, on the CPU `cpu`. At `end`, it has just
    returned to `return_address`. `end` and `result` are None if it never returns, and `result` is
    also None for a `void` function.

    `caller` is the function that it returns to, and `site` adds the offset, as in "main+0x1c".
    After a tail call, that is the caller of the function that jumped. `symbol` is the copy of the
    function that ran, such as "scale.isra.0".

    `args` has each argument by its parameter's name. A struct is a dict, a `char *` is a `String`,
    and an argument that the compiler removed is None. On Linux, `pid`, `tid` and `process` give the
    task that was running, and its name.
    """

    time: int
    end: int | None
    cpu: int
    function: str
    caller: str | None
    args: dict[str, Any]
    result: Any
    symbol: str
    site: str | None
    return_address: int
    pid: int | None
    tid: int | None
    process: str | None

    @property
    def duration(self) -> int | None:
        """The steps from `time` to `end`, including those of interrupts, other tasks and CPUs."""
        return None if self.end is None else self.end - self.time


class Entrance(StrEnum):
    """How a function was reached. `INTERRUPT` also stands for an exception."""

    CALL = "call"
    TAIL_CALL = "tail call"
    SYSTEM_CALL = "system call"
    INTERRUPT = "interrupt"


@dataclass(frozen=True, slots=True)
class PastCall(Call):
    """A `Call` from `Machine.history`, where `end` is None unless it has returned by now.

    `depth` is its level in the tree, from 0, and `entrance` is how it was reached. After a tail
    call, `caller` is the function that jumped. A function without a symbol is named by its address.
    """

    depth: int
    entrance: Entrance
