"""What a tool expects of QEMU's process: its descriptors and its pid file."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import ArgumentError


def inherited_descriptors() -> list[int]:
    """Those beyond the standard three. What Python itself opens is never inheritable."""
    found = []
    for entry in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # one of them was for the listing
            if (number := int(entry.name)) > 2 and os.get_inheritable(number):
                found.append(number)
    return found


@contextmanager
def pid_file(path: Path) -> Iterator[None]:
    """It names this process, which outlives the engine until the recording is complete.

    As with QEMU's own, a lock keeps a second machine from taking it.
    """
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.ftruncate(descriptor, 0)
        os.write(descriptor, f"{os.getpid()}\n".encode())
    except OSError as error:
        cause = "another machine has it" if isinstance(error, BlockingIOError) else error.strerror
        raise ArgumentError(f"cannot create the pid file {path}: {cause}") from error
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        os.close(descriptor)
