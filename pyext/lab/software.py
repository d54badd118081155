"""The disk with this Python, this package, their dependencies and their shared libraries."""

import hashlib
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from ..host.installed import ENGINE, PACKAGE
from . import cache, ext4, tools

# Where init.sh mounts the disk.
PREFIX = Path("/lab/python")
LOADER = Path("/lib64/ld-linux-x86-64.so.2")
LIBRARIES = Path("libraries")

# The disk is a virtual environment, with the Python that it stands on in a folder inside it.
_LIB = Path("lib", f"python{sysconfig.get_python_version()}")
_INTERPRETER = Path("base/bin/python3")
_STANDARD = "base" / _LIB
_SITE = _LIB / "site-packages"
_LEFT_OUT = re.compile(
    r"(site|dist)-packages|config-.*|test|idlelib|tkinter|_tkinter\..*|turtledemo|ensurepip|lib2to3"
    r"|sitecustomize\..*|.*\.a|.*\.opt-\d\.pyc"
)
_COMMAND = f"#!{PREFIX}/bin/python3\nfrom backwalk.cli import main\n\nmain()\n"


def _tree(source: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    for path in source.iterdir():
        if _LEFT_OUT.fullmatch(path.name):
            continue
        if path.is_dir():
            yield from _tree(path, target / path.name)
        elif path.is_file():
            yield target / path.name, path


def _distributions() -> Iterator[metadata.Distribution]:
    """Backwalk's own, and those that it needs without extras."""
    waiting, seen = ["backwalk"], set()
    while waiting:
        try:
            distribution = metadata.distribution(waiting.pop())
        except metadata.PackageNotFoundError:
            continue  # it is for another platform or another Python
        if distribution.name not in seen:
            seen.add(distribution.name)
            yield distribution
            needs = [need for need in distribution.requires or [] if "extra ==" not in need]
            waiting += [re.split(r"[^\w.-]", need)[0] for need in needs]


def _files() -> dict[Path, Path]:
    """Each path on the disk, and the file that goes there."""
    files = {_INTERPRETER: Path(sys.executable).resolve()}
    files.update(_tree(Path(sysconfig.get_path("stdlib")), _STANDARD))
    files.update(_tree(PACKAGE, _SITE / "backwalk"))
    for distribution in _distributions():
        for name in distribution.files or []:
            path = Path(str(name.locate()))
            wanted = name.parts[0] not in ("..", "backwalk") and not _LEFT_OUT.fullmatch(name.name)
            if wanted and path.is_file():
                files[_SITE / name] = path
    return files


def _libraries(programs: list[Path]) -> dict[Path, Path]:
    listing = tools.run("list shared libraries", "ldd", *programs)
    found = {name: Path(path) for name, path in re.findall(r"\t([^/\s]+) => (/.*) \(0x", listing)}
    # The C library loads this one by itself, when a thread exits.
    unwinder = found["libc.so.6"].with_name("libgcc_s.so.1")
    found |= {path.name: path for path in (LOADER, unwinder) if path.exists()}
    return {LIBRARIES / name: path for name, path in found.items()}


def _write_image(files: dict[Path, Path], image: Path, e2fsprogs: Path) -> None:
    extensions = [path for path in files.values() if path.suffix == ".so"]
    libraries = _libraries([ENGINE, Path(sys.executable), *extensions])
    with cache.scratch() as root:
        for inside, outside in (files | libraries).items():
            (root / inside).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(outside, root / inside)
        (root / "pyvenv.cfg").write_text(f"home = {PREFIX / _INTERPRETER.parent}\n")
        (root / "bin").mkdir()
        for name in ("python", "python3"):
            (root / "bin" / name).symlink_to(PREFIX / _INTERPRETER)
        (root / "bin" / "backwalk").write_text(_COMMAND)
        (root / "bin" / "backwalk").chmod(0o755)
        # Compiling in the lab would take many seconds, at every start.
        compiling = ["-I", "-m", "compileall", "-q", "-s", str(root), "-p", str(PREFIX)]
        tools.run("compile Python's library", sys.executable, *compiling, root)
        ext4.make(root, image, e2fsprogs)


def disk(e2fsprogs: Path) -> Path:
    """The cached image. A change to any of its files makes a new one."""
    files = _files()
    digest = hashlib.sha256()
    for inside, outside in sorted(files.items()):
        if outside.suffix != ".pyc":
            status = outside.stat()
            digest.update(os.fsencode(f"{inside} {status.st_size} {status.st_ctime_ns}\n"))
    name = "software.img"
    folder = cache.entry(
        "software", digest.hexdigest()[:16], lambda to: _write_image(files, to / name, e2fsprogs)
    )
    return folder / name
