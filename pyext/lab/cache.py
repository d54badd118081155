"""The lab's part of the cache folder. Any number of labs may use it at once."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..host.cache import top_folder

# Of things that are rebuilt whenever their source changes, this many stay.
_KEPT_VERSIONS = 8


def folder() -> Path:
    return top_folder().resolve() / "lab"


@contextmanager
def _locked(path: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder. One that a killed lab left is no longer locked, and goes here."""
    parent = folder() / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with _locked(parent):
            for other in parent.iterdir():
                with suppress(OSError), _locked(other, fcntl.LOCK_NB):
                    shutil.rmtree(other)
            path = Path(tempfile.mkdtemp(dir=parent))
            stack.enter_context(_locked(path))
        stack.callback(shutil.rmtree, path, ignore_errors=True)
        yield path


def entry(kind: str, version: str, fill: Callable[[Path], None]) -> Path:
    """A cached folder. If it is missing, `fill` makes its content, and it appears whole."""
    parent = folder() / kind
    parent.mkdir(parents=True, exist_ok=True)
    path = parent / version
    with _locked(parent):
        if not path.exists():
            with scratch() as work:
                (work / version).mkdir()
                fill(work / version)
                (work / version).rename(path)
        os.utime(path)
        by_use = sorted(parent.iterdir(), key=lambda other: other.stat().st_mtime_ns)
        for old in by_use[:-_KEPT_VERSIONS]:
            with scratch() as work:
                old.rename(work / old.name)
    return path
