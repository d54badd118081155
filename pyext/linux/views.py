"""What the code that reads Linux's own structures needs of a machine."""

from typing import TYPE_CHECKING, Protocol

from ..symbols.table import Symbols
from ..symbols.views import Replay

if TYPE_CHECKING:
    import drgn


class KernelReplay(Replay, Protocol):
    """A replay that knows the symbols and the types of its kernel, as `Machine` does."""

    @property
    def symbols(self) -> Symbols: ...

    @property
    def program(self) -> "drgn.Program": ...

    def stack_trace(self) -> "drgn.StackTrace": ...
