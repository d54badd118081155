"""Builds backwalk.ko for the lab's kernel, on this machine."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from ..errors import ArgumentError
from . import cache, tools
from .kernel import Kernel


def _sources(folder: Path) -> list[Path]:
    """The files that kbuild reads, without what an earlier build left among them."""
    return sorted(
        path.relative_to(folder)
        for path in folder.rglob("*")
        if (path.name in ("Kbuild", "Makefile") or path.suffix in (".c", ".h", ".S"))
        and not path.name.endswith(".mod.c")
    )


def check_source(source: Path) -> None:
    if not any((source / name).is_file() for name in ("Kbuild", "Makefile")):
        raise ArgumentError(f"{source} is not the module's source: it has no Kbuild or Makefile")


def build(source: Path, kernel: Kernel, notify: Callable[[str], None]) -> Path:
    names = _sources(source)
    digest = hashlib.sha256(kernel.release.encode())
    for name in names:
        digest.update(bytes(name) + hashlib.sha256((source / name).read_bytes()).digest())

    def compile_into(target: Path) -> None:
        notify(f"building backwalk.ko for Linux {kernel.release}")
        with cache.scratch() as work:
            for name in names:
                (work / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, work / name)
            # Type information for BPF would need pahole, and the module has no use for it.
            make = ["make", f"-j{os.cpu_count()}", f"M={work}", "CONFIG_DEBUG_INFO_BTF_MODULES="]
            purpose = "build backwalk.ko"
            tools.run(purpose, *make, "-C", kernel.headers, "modules", unpacked=kernel.unpacked)
            tools.run(purpose, "objcopy", "-g", work / "backwalk.ko", target / "backwalk.ko")

    return cache.entry("modules", digest.hexdigest()[:16], compile_into) / "backwalk.ko"
