"""Gets QEMU's source tarball, and authenticates it."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from . import BuildError, cache_folder

VERSION = "10.0.13"
DEBIAN_TARBALL = f"qemu_{VERSION}+ds.orig.tar.xz"
DEBIAN_SHA256 = "6a0888e806c2ffc0c5f0733e974f9aea55491950d3c47c98669c8b236dde59ae"
DEBIAN_SUITE = "trixie"
DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
RELEASE_URL = f"https://download.qemu.org/qemu-{VERSION}.tar.xz"
RELEASE_KEY = "CEACC9E15534EBABB82D3FA03353C9CEF108B584"
LOCAL_COPY = "BACKWALK_QEMU_SOURCE"


def qemu_tarball() -> Path:
    """The tarball named by BACKWALK_QEMU_SOURCE, or else the cached one, fetched if need be."""
    if local := os.environ.get(LOCAL_COPY):
        return _authenticated_copy(Path(local).absolute())
    downloads = cache_folder() / "downloads"
    downloads.mkdir(exist_ok=True)
    if cached := sorted(downloads.glob("qemu*.tar.xz")):
        return cached[-1]
    with tempfile.TemporaryDirectory(dir=downloads) as scratch:
        mirror = debian_mirror()
        fetched = _from_debian(mirror, Path(scratch)) if mirror else _from_release(Path(scratch))
        return fetched.rename(downloads / fetched.name)


def _run(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BuildError(
            f"cannot get QEMU's source: {command[0]} said:\n{done.stderr.strip()}\n"
            f"To build from a local copy of {DEBIAN_TARBALL}, set {LOCAL_COPY} to its path."
        )
    return done.stdout


def _is_pinned_tarball(path: Path) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == DEBIAN_SHA256


def _authenticated_copy(path: Path) -> Path:
    if not path.is_file():
        raise BuildError(f"{LOCAL_COPY} names {path}, which is not a file")
    if not _is_pinned_tarball(path):
        _check_signature(path)
    return path


def debian_mirror() -> str | None:
    """The mirror of Debian's main archive that this machine's apt already uses."""
    if not DEBIAN_KEYRING.exists() or not shutil.which("apt-get"):
        return None
    listing = _run(
        "apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"
    )
    suite = r"(?:bookworm|trixie|forky|sid|(?:old)*stable|testing|unstable)"
    match = re.search(rf"^{suite} (\S+)$", listing, re.MULTILINE)
    return match[1] if match else None


def _from_debian(mirror: str, scratch: Path) -> Path:
    """Run apt on a private configuration, so that the system's own is left alone."""
    (scratch / "lists" / "partial").mkdir(parents=True)
    sources = scratch / "sources.list"
    sources.write_text(f"deb-src [signed-by={DEBIAN_KEYRING}] {mirror} {DEBIAN_SUITE} main\n")
    apt = (
        "apt-get",
        f"-oDir::Etc::sourcelist={sources}",
        "-oDir::Etc::sourceparts=-",
        f"-oDir::State::Lists={scratch / 'lists'}",
        f"-oDir::Cache={scratch}",
        "-oAcquire::Retries=3",
    )
    _run(*apt, "update", "--error-on=any")
    _run(*apt, "source", "--download-only", "--tar-only", "qemu", cwd=scratch)
    tarball = next(scratch.glob("qemu_10.0.*.orig.tar.xz"), None)
    if tarball is None:
        raise BuildError(f"Debian's {DEBIAN_SUITE} has no QEMU 10.0; set {LOCAL_COPY} to a tarball")
    # Debian drops a version when it ships the next. A later 10.0.x stands on apt's signature.
    if tarball.name == DEBIAN_TARBALL and not _is_pinned_tarball(tarball):
        raise BuildError(f"{DEBIAN_TARBALL} from the mirror does not have the expected SHA-256")
    return tarball


def _from_release(scratch: Path) -> Path:
    tarball = scratch / Path(RELEASE_URL).name
    try:
        urllib.request.urlretrieve(RELEASE_URL, tarball)
        urllib.request.urlretrieve(f"{RELEASE_URL}.sig", f"{tarball}.sig")
    except OSError as error:
        raise BuildError(
            f"cannot download {RELEASE_URL}: {error}. Set {LOCAL_COPY} to a local copy."
        ) from error
    _check_signature(tarball)
    return tarball


def _check_signature(tarball: Path) -> None:
    signature = Path(f"{tarball}.sig")
    if not signature.exists():
        raise BuildError(
            f"{tarball} is not {DEBIAN_TARBALL}, and has no {signature.name} beside it "
            "to show that it is a QEMU release"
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
