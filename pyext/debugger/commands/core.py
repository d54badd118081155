"""`core`: a core file of the current time."""

import os
from pathlib import Path

from ...errors import ArgumentError
from ...listings.core import core_summary
from ...text.notation import printable
from .table import Session, command


@command("core", "FILE", "vmcore")
def _core(session: Session, name: str) -> str:
    """Write the machine as it is now into a new file, for drgn, crash or gdb."""
    now = session.machine.time
    if not session.may_write_files:
        raise ArgumentError(f"`backwalk serve` writes no files; run `backwalk core --at {now}`")
    path = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111 - which raises nothing
    if os.path.lexists(path):
        raise ArgumentError(f"{path} already exists; give another name")
    return printable(core_summary(path, now, session.machine.write_core(path)))
