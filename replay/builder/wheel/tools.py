"""Runs the programs that make the wheel."""

import os
import subprocess
import sysconfig
from pathlib import Path

from .. import BuildError


def output_of(*command: str | Path) -> str:
    # Debian 12's own patchelf cannot rename symbols, so the one that pip installed comes first.
    path = ":".join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    environment = os.environ | {"LC_ALL": "C", "PATH": path}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BuildError(f"{Path(command[0]).name} failed:\n{done.stderr.strip()}")
    return done.stdout
