"""Runs the programs that prepare a lab."""

import os
import subprocess
from pathlib import Path

from ..errors import LabError

_PROGRAM_FOLDERS = ("usr/bin", "usr/sbin", "bin", "sbin")
_LIBRARY_FOLDERS = ("usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu")


def environment(unpacked: Path) -> dict[str, str]:
    """One in which the programs and libraries of unpacked packages come first."""
    programs = [str(unpacked / name) for name in _PROGRAM_FOLDERS]
    return {
        **os.environ,
        "PATH": ":".join([*programs, os.environ.get("PATH", os.defpath)]),
        "LD_LIBRARY_PATH": ":".join(str(unpacked / name) for name in _LIBRARY_FOLDERS),
    }


def run(
    purpose: str, *command: str | Path, unpacked: Path | None = None, cwd: Path | None = None
) -> str:
    """Return a program's output. `purpose` completes the words "cannot ..." if it fails."""
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env={**(environment(unpacked) if unpacked else os.environ), "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError as error:
        raise LabError(f"cannot {purpose}: {command[0]} is not installed") from error
    if done.returncode:
        raise LabError(f"cannot {purpose}: {Path(command[0]).name} failed", done.stderr)
    return done.stdout
