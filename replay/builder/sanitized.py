"""Links an engine whose own files, or some of them, check every access and operation.

QEMU's objects are those of the ordinary build, so this takes seconds.
"""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .qemu import TARGET, built_engine

# QEMU compiles with -fwrapv, and its headers shift negative numbers.
_SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize=shift-base", "-fno-sanitize-recover"]


def _link_arguments(build: Path) -> list[str]:
    commands = ["ninja", "-t", "compdb", "-x", "c_LINKER", "c_LINKER_RSP"]
    listed = json.loads(subprocess.check_output(commands, cwd=build))
    [command] = [entry["command"] for entry in listed if entry["output"] == TARGET]
    return shlex.split(command)


def build_sanitized(output: Path, patterns: Sequence[str], *more: str | Path) -> None:
    """`patterns` choose files in replay/engine. `more` is for the compiler when it links."""
    with built_engine() as binary, ThreadPoolExecutor(os.cpu_count()) as pool:
        build = binary.parent
        sources = {
            path for pattern in patterns for path in build.parent.glob(f"source/engine/{pattern}")
        }
        entries = json.loads((build / "compile_commands.json").read_text())

        def compiled(entry: dict[str, str]) -> tuple[str, str]:
            command = shlex.split(re.sub(r" -MD .*", "", entry["command"]))
            made = output.with_name(Path(entry["output"]).name)
            options = [*_SANITIZERS, "-O1", "-g1", "-w", "-o", str(made), "-c", entry["file"]]
            subprocess.run([*command, *options], cwd=build, check=True)
            return entry["output"], str(made)

        chosen = [entry for entry in entries if (build / entry["file"]).resolve() in sources]
        if len(chosen) < len(patterns):
            raise ValueError(f"some of {patterns} name no file of the engine")
        instead = dict(pool.map(compiled, chosen)) | {TARGET: str(output)}
        link = [instead.get(word, word) for word in _link_arguments(build)]
        subprocess.run([*link, *_SANITIZERS, *more], cwd=build, check=True)
