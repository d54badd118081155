"""Gets QEMU's source tarball, and authenticates it."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from . import BuildError, cache_folder, product_module

VERSION = "10.0.13"
DEBIAN_TARBALL = f"qemu_{VERSION}+ds.orig.tar.xz"
DEBIAN_SHA256 = "6a0888e806c2ffc0c5f0733e974f9aea55491950d3c47c98669c8b236dde59ae"
DEBIAN_SUITE = "trixie"
RELEASE_URL = f"https://download.qemu.org/qemu-{VERSION}.tar.xz"
RELEASE_SHA256 = "4a59b74dac7ead8b162a7c4595dcbbeebe989b90c89cfe6bb4dec5447342f6fa"
RELEASE_KEY = "CEACC9E15534EBABB82D3FA03353C9CEF108B584"
LOCAL_COPY = "BACKWALK_QEMU_SOURCE"
HOW_TO_GET_PINNED = (
    f"To build from QEMU {VERSION}, download {RELEASE_URL} and set {LOCAL_COPY} to its path."
)
_STALLED_SECONDS = 60


def qemu_tarball() -> Path:
    """The tarball named by BACKWALK_QEMU_SOURCE, or else the cached one, fetched if need be."""
    if local := os.environ.get(LOCAL_COPY):
        return _authenticated_copy(Path(local).absolute())
    downloads = cache_folder() / "downloads"
    downloads.mkdir(exist_ok=True)
    cached = [
        path for path in downloads.glob("qemu*.tar.xz") if _version(path) >= _numbers(VERSION)
    ]
    if cached:
        return min(cached, key=lambda path: (_version(path), path.name))
    with tempfile.TemporaryDirectory(dir=downloads) as scratch:
        mirror = product_module("host.mirror").debian_mirror(DEBIAN_SUITE)
        fetched = _from_debian(mirror, Path(scratch)) if mirror else _from_release(Path(scratch))
        return fetched.rename(downloads / fetched.name)


def is_pinned(tarball: Path) -> bool:
    """Whether this is the version of QEMU that Backwalk is tested with, in either packaging."""
    with tarball.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() in (DEBIAN_SHA256, RELEASE_SHA256)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)[:3]]


def _version(tarball: Path) -> list[int]:
    return _numbers(tarball.name)


def _run(*command: str | Path, cwd: Path | None = None) -> None:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BuildError(
            f"cannot get QEMU's source: {command[0]} said:\n{done.stderr.strip()}\n"
            + HOW_TO_GET_PINNED
        )


def _authenticated_copy(path: Path) -> Path:
    if not path.is_file():
        raise BuildError(f"{LOCAL_COPY} names {path}, which is not a file")
    if not is_pinned(path):
        _check_signature(path)
    return path


def _from_debian(mirror: str, scratch: Path) -> Path:
    """Debian drops a version when it ships the next. A later 10.0.x stands on apt's signature."""
    settings = product_module("host.mirror")
    apt = ["apt-get", *settings.private_lists(scratch)]
    apt += settings.only_source(scratch, "deb-src", mirror, [DEBIAN_SUITE])
    _run(*apt, "update", "--error-on=any")
    _run(*apt, "source", "--download-only", "--tar-only", "qemu", cwd=scratch)
    tarball = next(scratch.glob("qemu_10.0.*.orig.tar.xz"), None)
    if tarball is None or _version(tarball) < _numbers(VERSION):
        raise BuildError(
            f"{mirror} has neither QEMU {VERSION} nor a later 10.0.x. {HOW_TO_GET_PINNED}"
        )
    if tarball.name == DEBIAN_TARBALL and not is_pinned(tarball):
        raise BuildError(f"{DEBIAN_TARBALL} from the mirror does not have the expected SHA-256")
    return tarball


def _from_release(scratch: Path) -> Path:
    tarball = scratch / Path(RELEASE_URL).name
    try:
        with (
            urllib.request.urlopen(RELEASE_URL, timeout=_STALLED_SECONDS) as reply,
            tarball.open("wb") as file,
        ):
            shutil.copyfileobj(reply, file)
    except OSError as error:
        raise BuildError(
            f"cannot download {RELEASE_URL}: {error}. Set {LOCAL_COPY} to a local copy."
        ) from error
    if not is_pinned(tarball):
        raise BuildError(f"{RELEASE_URL} does not have the expected SHA-256")
    return tarball


def _check_signature(tarball: Path) -> None:
    """Only a release that the user chose, and that is not the pinned one, needs gpg."""
    signature = Path(f"{tarball}.sig")
    if not signature.exists():
        raise BuildError(
            f"{tarball} does not have the SHA-256 of QEMU {VERSION}, and has no {signature.name} "
            "beside it to show that it is another release"
        )
    if not shutil.which("gpg"):
        raise BuildError("checking QEMU's signature needs gpg, from the package gnupg")
    command = ["gpg", "--status-fd=1", "--verify", str(signature), str(tarball)]
    status = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    if not re.search(rf"^\[GNUPG:\] VALIDSIG .*{RELEASE_KEY}", status, re.MULTILINE):
        raise BuildError(
            f"{tarball} has no valid signature from QEMU's release key. "
            f"If you lack the key, run: gpg --recv-keys {RELEASE_KEY}"
        )
