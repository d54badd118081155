"""Builds backwalk.ko on this machine, for the lab's kernel or for its own."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from ..errors import ArgumentError, LabError
from . import cache, tools
from .kernel import Kernel


def _sources(folder: Path) -> list[Path]:
    """The files that kbuild reads, without what an earlier build left among them."""
    return sorted(
        path.relative_to(folder)
        for path in folder.rglob("*")
        if (path.name in ("Kbuild", "Makefile") or path.suffix in (".c", ".h", ".S", ".sh"))
        and not path.name.endswith(".mod.c")
    )


def check_source(source: Path) -> None:
    if not any((source / name).is_file() for name in ("Kbuild", "Makefile")):
        raise ArgumentError(f"{source} is not the module's source: it has no Kbuild or Makefile")


def obstacle(source: Path, headers: Path) -> str:
    """What in a kernel's headers rules the module out, or nothing."""
    check = ["sh", str(source / "check-kernel.sh"), str(headers)]
    return subprocess.run(check, capture_output=True, text=True, check=False).stdout.strip()


def compile_copy(source: Path, headers: Path, work: Path, unpacked: Path | None = None) -> Path:
    """Build the module in the empty folder `work`."""
    for name in _sources(source):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, work / name)
    # The module's own BTF would need pahole, and nothing reads it.
    make = ["make", f"-j{os.cpu_count()}", f"M={work}", "CONFIG_DEBUG_INFO_BTF_MODULES="]
    tools.run("build backwalk.ko", *make, "-C", headers, "modules", unpacked=unpacked)
    return work / "backwalk.ko"


def build(source: Path, kernel: Kernel, notify: Callable[[str], None]) -> Path:
    if cause := obstacle(source, kernel.headers):
        raise LabError(f"Linux {kernel.release}: {cause}; --no-module boots it all the same")
    digest = hashlib.sha256(kernel.release.encode())
    for name in _sources(source):
        digest.update(bytes(name) + hashlib.sha256((source / name).read_bytes()).digest())

    def compile_into(target: Path) -> None:
        notify(f"building backwalk.ko for Linux {kernel.release}")
        with cache.scratch() as work:
            built = compile_copy(source, kernel.headers, work, kernel.unpacked)
            tools.run("build backwalk.ko", "objcopy", "-g", built, target / "backwalk.ko")

    return cache.entry("modules", digest.hexdigest()[:16], compile_into) / "backwalk.ko"
