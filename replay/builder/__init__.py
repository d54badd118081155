"""Builds the engine from QEMU's source. It runs before any install: standard library only."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


class BuildError(Exception):
    """The build cannot go on. The message says what to do about it."""


def cache_folder() -> Path:
    """Where downloads and object files are kept between builds."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("BACKWALK_CACHE") or base / "backwalk").absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def product_module(name: str) -> Any:
    """One from pyext/. The package's __init__.py does not run, since it needs the dependencies."""
    package = sys.modules.setdefault("pyext", ModuleType("pyext"))
    package.__path__ = [str(ROOT / "pyext")]
    return importlib.import_module(f"pyext.{name}")
