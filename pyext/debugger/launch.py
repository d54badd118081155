"""What starting gdb and starting lldb have in common."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]


class PrivateFolder(NamedTuple):
    """A debugger gets every path through here, by the folder's descriptor, which it inherits.

    Such a path is short enough for a socket, and has nothing that a debugger's parser would act on.
    """

    descriptor: int

    @property
    def path(self) -> Path:
        return Path(f"/proc/self/fd/{self.descriptor}")

    @property
    def socket(self) -> Path:
        return self.path / "stub"

    def link(self, purpose: str, target: Path, name: str = "") -> Path:
        (self.path / purpose).mkdir()
        link = self.path / purpose / re.sub(r"[^\w.-]", "_", name or target.name or "root")
        link.symlink_to(target.absolute())
        return link


@contextmanager
def private_folder() -> Iterator[PrivateFolder]:
    """No other user can reach into it."""
    with tempfile.TemporaryDirectory() as name:
        descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield PrivateFolder(descriptor)
        finally:
            os.close(descriptor)
