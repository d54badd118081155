"""What the code that reads Linux's own structures needs of a machine."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

from ..events import Event
from ..symbols.loaded import Location
from ..symbols.table import Symbols
from ..symbols.views import Replay
from ..triggers import Stop, Trigger

if TYPE_CHECKING:
    import drgn


class Movable(Replay, Protocol):
    """A replay that can also step, and whose runs can be interrupted."""

    def run(
        self, limit: int, triggers: Trigger | Iterable[Trigger] = (), stop_on: int | None = None
    ) -> Stop: ...

    def stride(
        self,
        backwards: bool = False,
        triggers: Trigger | Iterable[Trigger] = (),
        stop_on: int | None = None,
        cpu: int | None = None,
        enter_handlers: bool = False,
    ) -> Stop: ...

    def next_events(self) -> list[Event]: ...


class KernelReplay(Movable, Protocol):
    """A replay that knows the symbols and the types of its kernel, as `Machine` does."""

    @property
    def symbols(self) -> Symbols: ...

    @property
    def program(self) -> "drgn.Program": ...

    def backtrace(self) -> list[Location]: ...

    def stack_trace(self) -> "drgn.StackTrace": ...
