"""Collects all that some commands write to files, and searches it for a guest's secret."""

import re
import subprocess
import zlib
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import zstandard

from .command import BACKWALK, PATIENCE, read_until, running
from .kernels import small_machine

PHRASE = "caf\xe9 au lait, twice"
SECRET = "hunter2-Kq7Zx9-the-guest-s-key-!"
_FOLDERS = ("BACKWALK_CACHE", "TMPDIR", "HOME")
_UNPACKERS = {
    rb"\x28\xb5\x2f\xfd": lambda: zstandard.ZstdDecompressor().decompressobj(),
    rb"\x78[\x01\x5e\x9c\xda]": zlib.decompressobj,
}
# Python's bytecode, SQLite's table of the page numbers in a WAL, and the recorder's host.
_NEVER_THE_GUEST = r"\.pyc|-shm$|-inbox/host$"


def _forms(data):
    yield data
    for magic, unpacker in _UNPACKERS.items():
        for found in re.finditer(magic, data):
            with suppress(zlib.error, zstandard.ZstdError):
                yield unpacker().decompress(data[found.start() : found.start() + (1 << 16)])


def has_secret(data, *names):
    """As it is, in hex, as a big-endian number, or as a text screen has it; also if packed."""
    start = SECRET.encode()[:8]
    on_screen = b"\7".join(bytes([letter]) for letter in start)
    spellings = start, start.hex().encode(), start[::-1], on_screen, *map(str.encode, names)
    return any(spelling in form for form in _forms(data) for spelling in spellings)


def looks_random(data):
    """Packed data does too, but has the mark of its packer more often than by chance."""
    pieces = (data[at : at + 4096] for at in range(0, len(data), 4096))
    frames = data.count(b"\x28\xb5\x2f\xfd")
    return frames <= 1 + len(data) // 2**24 and all(
        len(zlib.compress(one, 1)) > 0.9 * len(one) for one in pieces
    )


class Tap:
    """Commands that have its `environment` keep their cache and temporary files in `folder`."""

    def __init__(self, folder):
        self.folder, self._log = folder / "written", folder / "tap.log"
        library = folder / "tap.so"
        source = Path(__file__).with_name("write_tap.c")
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
        self._log.touch()
        self.environment = {name: str(self.folder / name.lower()) for name in _FOLDERS}
        for made in self.environment.values():
            Path(made).mkdir(parents=True)
        self.environment |= {"LD_PRELOAD": str(library), "WRITE_TAP": str(self._log)}

    @contextmanager
    def listening(self):
        with pytest.MonkeyPatch.context() as patch:
            for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME"):
                patch.delenv(name, raising=False)
            for name, value in self.environment.items():
                patch.setenv(name, value)
            yield

    def written(self):
        """By its path, all that was written to a file, and what it has now."""
        found, log, at = defaultdict(bytearray), self._log.read_bytes(), 0
        while at < len(log):
            end = log.index(0, at)
            path, size = log[at:end].decode(), int.from_bytes(log[end + 1 : end + 9], "little")
            at = end + 9 + size
            found[path] += log[end + 9 : at]
        for path in filter(Path.is_file, self.folder.rglob("*")):
            found[str(path)] += path.read_bytes()
        return {path: bytes(data) for path, data in found.items()}

    def check_has_no_leak(self, of_the_host=_NEVER_THE_GUEST, outputs=r"^$", names=()):
        """Files of the host need not look random, and outputs are left out. Returns the paths."""
        written = {
            path: data for path, data in self.written().items() if not re.search(outputs, path)
        }
        assert not [path for path, data in written.items() if has_secret(data, *names)]
        plain = re.compile(f"{of_the_host}|{_NEVER_THE_GUEST}")
        assert not [
            path for path, data in written.items() if not (plain.search(path) or looks_random(data))
        ]
        return " ".join(written)


def use_key_file(patch, folder):
    (file := folder / "phrase").write_text(f"{PHRASE}\n")
    patch.setenv("BACKWALK_KEY_FILE", str(file))


def confidant_machine(kernel, drive=None):
    with (disk := kernel.with_name("confidant.img")).open("wb") as image:
        image.truncate(1 << 20)
    return [*small_machine(kernel), "-drive", drive or f"file={disk},format=raw,snapshot=on"]


@contextmanager
def confiding(kernel, path, *options, drive=None):
    """A recorder of tests/guests/confidant.c, whose guest has the secret. A `q` ends it."""
    machine = confidant_machine(kernel, drive)
    options = "-o", path, "--timeout", PATIENCE, *options
    with running(BACKWALK, "record", *options, "--", *machine) as recorder:
        read_until(recorder.stdout, "ready\n")
        recorder.stdin.write(SECRET.encode())
        assert read_until(recorder.stdout, "round=") == f"the disk has {SECRET}\nround="
        yield recorder


def end(recorder):
    _console, messages = recorder.communicate(b"q", PATIENCE)
    assert recorder.returncode == 1, messages


def confided(kernel, path, *options, rounds=20):
    with confiding(kernel, path, *options) as recorder:
        read_until(recorder.stdout, f"{rounds:016x}")
        end(recorder)
    return path
