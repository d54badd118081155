"""Collects the licences of the other projects' files in the wheel, and names their sources."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from ..qemu import built_engine
from ..source import qemu_tarball
from .tools import output_of

_COMMON = Path("/usr/share/common-licenses")
_OF_QEMU = ("LICENSE", "COPYING", "COPYING.LIB")
_PREFACE = """\
This wheel holds files of other projects. Each line names a file, the folder here that has its
licence, and its source. `apt-get source NAME=VERSION` fetches a source package. The licences in
common-licenses are those that the others name by a path in /usr/share/common-licenses.

"""


def _owner(file: Path) -> str:
    # dpkg knows some files in /usr/lib by their older place in /lib.
    pattern = "*" + str(file.resolve()).removeprefix("/usr")
    return output_of("dpkg-query", "--search", pattern).partition(": ")[0].split(", ")[0]


def _copy_licence(package: str, folder: Path) -> str:
    """Return the package's line in the list of sources."""
    name = package.partition(":")[0]
    text = Path("/usr/share/doc", name, "copyright").read_bytes()
    (folder / name).mkdir()
    (folder / name / "copyright").write_bytes(text)
    for common in _COMMON.iterdir():
        if re.search(rb"common-licenses/%b\b" % re.escape(common.name.encode()), text):
            shutil.copyfile(common, folder / _COMMON.name / common.name)
    form = "--showformat=${source:Package}=${source:Version}"
    return f"{name}; source package {output_of('dpkg-query', '--show', form, package)}"


def collect(files: Iterable[Path], folder: Path) -> None:
    """`files` are the host's own, from which those in the wheel were copied."""
    (folder / _COMMON.name).mkdir(parents=True)
    (folder / "qemu").mkdir()
    with built_engine() as engine:
        for name in _OF_QEMU:
            shutil.copyfile(engine.parents[1] / "source" / name, folder / "qemu" / name)
    owners = {file.name: _owner(file) for file in files}
    sources = {package: _copy_licence(package, folder) for package in set(owners.values())}
    lines = [f"backwalk-engine, keymaps: qemu; {qemu_tarball().name} and Backwalk's replay/\n"]
    lines += [f"{name}: {sources[package]}\n" for name, package in sorted(owners.items())]
    (folder / "SOURCES.txt").write_text(_PREFACE + "".join(lines))
