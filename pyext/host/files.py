"""Writes a file that appears whole or not at all, and that only its owner can read."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import ArgumentError

_PRIVATE = 0o600


def _move(draft: Path, target: Path, replace: bool) -> None:
    if not replace:
        with suppress(PermissionError):  # the file system has no links
            return os.link(draft, target)
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
    draft.replace(target)
    return None


@contextmanager
def written_whole(path: Path, replace: bool) -> Iterator[BinaryIO]:
    """Where the file system allows it, the draft has no name, so a kill leaves nothing."""
    try:
        target = path.resolve()
        draft = target.with_name(f".{secrets.token_hex(8)}.partial")
        try:
            descriptor = os.open(target.parent, os.O_RDWR | os.O_TMPFILE, _PRIVATE)
        except OSError:
            descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, _PRIVATE)
        try:
            with os.fdopen(descriptor, "wb") as output:
                yield output
                output.flush()
                if not draft.exists():
                    # Only with a folder's descriptor does Python follow the link in /proc.
                    os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)
            _move(draft, target, replace)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from error
