"""How a recorder runs when it stands in for QEMU."""

import os
import select
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ..encryption.keys import Key
from .arguments import Plan
from .daemon import Daemon

_STANDARD_ERROR = 2


@dataclass(frozen=True)
class Takeover:
    """What the caller of `record` has prepared itself. The engine inherits the `descriptors`."""

    plan: Plan
    key: Key | None
    daemon: Daemon | None
    descriptors: list[int]
    environment: dict[str, str]
    # The machine is built and the draft exists, and the guest is about to start.
    on_start: Callable[[], None]

    @staticmethod
    def pass_on(said: bytes) -> None:
        """QEMU's standard error stays as it is, since a log or a guest's port may lead there."""
        with suppress(OSError):
            while said:
                # QEMU makes a terminal non-blocking, for all who share it.
                select.select([], [_STANDARD_ERROR], [])
                with suppress(BlockingIOError):
                    said = said[os.write(_STANDARD_ERROR, said) :]
