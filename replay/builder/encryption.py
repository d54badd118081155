"""Compiles the engine's encryption once more, as the library that Python loads."""

import subprocess
from pathlib import Path

from . import BuildError
from .qemu import REPLAY


def build_library(output: Path) -> None:
    sources = sorted((REPLAY / "engine" / "encryption").glob("*.c"))
    found = subprocess.check_output(["pkg-config", "--cflags", "--libs", "libsodium"], text=True)
    command = ["cc", "-O2", "-shared", "-fPIC", "-pthread", "-Wl,-z,defs", f"-I{REPLAY}"]
    done = subprocess.run(
        [*command, *sources, *found.split(), "-o", output],
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise BuildError(f"cannot compile {output.name}:\n{done.stderr}")
