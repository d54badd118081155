"""Compiles the engine's own C files with -Wall -Wextra -Werror, which QEMU's headers do not pass.

Run it from replay/ as `python -m builder.strict`.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .qemu import REPLAY, built_engine


def _compiles(entry: dict[str, str]) -> bool:
    command = re.sub(r" -MD .*", "", entry["command"])
    # As system headers, QEMU's draw no warnings. Ours are found first, in the checkout.
    command = re.sub(r"(?<= )(-iquote |-I)", "-isystem ", command)
    source = REPLAY / Path(entry["file"]).relative_to("../source")
    strict = ["-iquote", str(REPLAY), "-Wall", "-Wextra", "-Werror", "-o", os.devnull]
    return not subprocess.call(
        [*shlex.split(command), *strict, "-c", source], cwd=entry["directory"]
    )


def main() -> int:
    with built_engine() as binary, ThreadPoolExecutor(os.cpu_count()) as pool:
        entries = json.loads((binary.parent / "compile_commands.json").read_text())
        ours = [entry for entry in entries if entry["file"].startswith("../source/engine/")]
        return not all(list(pool.map(_compiles, ours)))


if __name__ == "__main__":
    sys.exit(main())
