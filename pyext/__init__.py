"""Backwalk: a time-travel debugger for whole x86 machines.

>>> with backwalk.open("run.db") as rec, rec.replay() as machine:
...     change = rec.when_set(0x40000000, "dirty")
...     machine.seek(change.time)
...     hex(machine.regs.rip)
'0x1011a4'
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .public import *  # noqa: F403
else:
    # Importing all of the package takes longer than many a command does, so it waits for first use.

    def __getattr__(name: str) -> object:
        # Python asks for a submodule here before it imports that.
        if name[:1].isupper() or name in ("open", "__all__"):
            public = import_module(".public", __name__)
            globals().update({one: getattr(public, one) for one in [*public.__all__, "__all__"]})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})
