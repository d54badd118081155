"""Builds the engine from QEMU's source. It runs before any install: standard library only."""

import os
from pathlib import Path


class BuildError(Exception):
    """The build cannot go on. The message says what to do about it."""


def cache_folder() -> Path:
    """Where downloads and object files are kept between builds."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("BACKWALK_CACHE") or base / "backwalk").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder
