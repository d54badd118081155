"""Compiles the small guests: the demo's, the doctor's, and those of the tests."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import BuildError

LINKER_SCRIPT = Path(__file__).resolve().parents[2] / "examples" / "lost-write" / "kernel.ld"
SELF_TEST = Path(__file__).with_name("self_test.S")
_FLAGS = (
    "-g -O0 -Wall -Wextra -Werror -ffreestanding -nostdlib -static -fno-pie -no-pie -mno-red-zone "
    "-mgeneral-regs-only -fno-stack-protector -fcf-protection=none -fno-asynchronous-unwind-tables "
    "-Wl,--build-id=none,-z,max-page-size=4096,--no-warn-rwx-segments"
)


def build_kernel(sources: Sequence[Path], output: Path, *flags: str) -> None:
    """Source paths in the debug information are relative to the first source's folder."""
    folder = sources[0].parent
    command = ["cc", *_FLAGS.split(), f"-ffile-prefix-map={folder}=.", f"-T{LINKER_SCRIPT}", *flags]
    _compile([*command, *sources], output, folder)


def build_firmware(source: Path, output: Path) -> None:
    link = ["-m32", "-nostdlib", "-static", "-Wl,--oformat=binary,--build-id=none,-Ttext=0,-e0"]
    _compile(["cc", *link, source], output, source.parent)


def _compile(command: Sequence[str | Path], output: Path, folder: Path) -> None:
    done = subprocess.run(
        [*command, "-o", output.absolute()],
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise BuildError(f"cannot compile {output.name}:\n{done.stderr}")
