"""Patches and compiles QEMU in the cache folder. Only what changed is compiled again."""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import BuildError, cache_folder, protocol
from .source import qemu_tarball

REPLAY = Path(__file__).resolve().parent.parent
PATCHES = sorted((REPLAY / "qemu" / "patches").glob("*.patch"))
DEVICES = REPLAY / "qemu" / "devices.mak"
MODULE_HEADER = Path("recorder-kmod/backwalk_uapi.h")
TARGET = "qemu-system-x86_64"
BUILD_TOOLS = ("meson>=1.5,<2", "pycotap", "distlib")
CONFIGURATION = (
    "--target-list=x86_64-softmmu",
    "--without-default-features",
    "--without-default-devices",
    "--with-devices-x86_64=backwalk",
    "--enable-tcg",
    "--enable-pixman",
    "--enable-slirp",
    "--enable-virtfs",
    "--enable-attr",
    "--enable-fdt=system",
    "--enable-seccomp",
    "--enable-vvfat",
    # A writable `fat:` folder keeps its changes in this format.
    "--enable-qcow1",
    "--enable-vnc",
    "--enable-sdl",
    "--enable-curses",
    "--enable-iconv",
    "--enable-png",
    "--audio-drv-list=",
    "--disable-download",
    "--disable-install-blobs",
    "--disable-docs",
    "--disable-werror",
    "--disable-debug-info",
    "--disable-qom-cast-debug",
)


@contextmanager
def built_engine() -> Iterator[Path]:
    """Build the engine and yield its binary. The tree stays locked while the caller uses it."""
    with _locked_tree("engine") as tree:
        _apply(PATCHES, tree)
        for path in (REPLAY / "engine").rglob("*"):
            if path.is_file():
                _update(tree / "source" / path.relative_to(REPLAY), _as_built(path))
        _update(tree / "source" / MODULE_HEADER, (REPLAY.parent / MODULE_HEADER).read_bytes())
        _update(tree / "source" / protocol.HEADER, protocol.header())
        yield _compile(tree)


def _as_built(path: Path) -> bytes:
    """Meson has no wildcards, so its file gets the list of sources here."""
    if path.name != "meson.build":
        return path.read_bytes()
    sources = sorted(str(source.relative_to(path.parent)) for source in path.parent.rglob("*.c"))
    return f"{path.read_text()}specific_ss.add(files({sources}))\n".encode()


def built_stock_qemu() -> Path:
    """The same QEMU with no change to its code, and with its own KVM, to measure against."""
    with _locked_tree("stock") as tree:
        _apply(PATCHES[:1], tree)
        return _compile(tree, "--enable-kvm")


def tree_name(purpose: str, tarball: Path) -> str:
    recipe = repr((tarball.name, CONFIGURATION, BUILD_TOOLS, DEVICES.read_text()))
    return f"{purpose}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


@contextmanager
def _locked_tree(purpose: str) -> Iterator[Path]:
    name = "build" if purpose == "engine" else purpose
    with (cache_folder() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        tarball = qemu_tarball()
        tree = cache_folder() / tree_name(purpose, tarball)
        if not (tree / "unpacked").exists():
            _unpack(tarball, tree)
        yield tree


def _run(tree: Path, *command: str | Path, cwd: Path | None = None) -> None:
    # pip's build isolation works through PYTHONPATH, which would hide the tree's own tools.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    log = tree / "build.log"
    with log.open("w") as output:
        status = subprocess.call(
            command, cwd=cwd or tree, env=environment, stdout=output, stderr=output
        )
    if status:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-60:])
        raise BuildError(f"{tail}\n{command[0]} failed; its whole output is in {log}")


def _unpack(tarball: Path, tree: Path) -> None:
    shutil.rmtree(tree, ignore_errors=True)
    (tree / "source").mkdir(parents=True)
    _run(tree, "tar", "-xf", tarball, "--no-same-owner", "--strip-components=1", "-C", "source")
    shutil.copy(DEVICES, tree / "source/configs/devices/x86_64-softmmu/backwalk.mak")
    # Ninja calls meson in later builds, so it must outlive pip's temporary environment.
    _run(tree, Path(sys.executable).resolve(), "-m", "venv", "tools")
    _run(tree, tree / "tools/bin/python", "-m", "pip", "install", *BUILD_TOOLS)
    (tree / "unpacked").touch()


def _update(path: Path, content: bytes) -> None:
    """Write only a file that differs, since ninja goes by modification times."""
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _apply(patches: list[Path], tree: Path) -> None:
    """Bring the source to exactly these patches, from kept copies of the files they touch."""
    originals = tree / "originals"
    for patch in patches:
        for name in re.findall(r"^--- a/(\S+)", patch.read_text(), re.MULTILINE):
            if not (originals / name).exists():
                _update(originals / name, (tree / "source" / name).read_bytes())
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(originals, scratch, dirs_exist_ok=True)
        for patch in patches:
            _run(tree, "patch", "-p1", "--no-backup-if-mismatch", "-i", patch, cwd=Path(scratch))
        for path in Path(scratch).rglob("*"):
            if path.is_file():
                _update(tree / "source" / path.relative_to(scratch), path.read_bytes())


def _compile(tree: Path, *options: str) -> Path:
    build = tree / "build"
    if not (build / "build.ninja").exists():
        print("Compiling QEMU. This takes a few minutes, and only once.", file=sys.stderr)
        build.mkdir(exist_ok=True)
        python = f"--python={tree / 'tools/bin/python'}"
        _run(tree, tree / "source/configure", python, *CONFIGURATION, *options, cwd=build)
    _run(tree, "ninja", "-k0", TARGET, cwd=build)
    return build / TARGET
