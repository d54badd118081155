"""Disks for tests/guests/scribbler.c, and a model of what it does to them, from what it prints."""

import random
import re
import shutil
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .command import backwalk
from .kernels import small_machine

SECTOR = 512
POOL_SECTORS = 128
READ, WRITE, DISCARD, ZEROES = 0, 1, 11, 13
VIRTIO = ["-device", "virtio-blk-pci,drive=disk,addr=5"]
IDE = ["-device", "ide-hd,drive=disk,bus=ide.0"]
_ROUND = re.compile(r"((?:request=\w+\nkey=\w+\n){4})failures=(\w+)\nround=(\w{16})\n")


def qemu_img(*arguments):
    subprocess.run(["qemu-img", *map(str, arguments)], check=True, capture_output=True)


def as_raw(image):
    qemu_img("convert", "-O", "raw", image, raw := image.with_suffix(".converted"))
    return raw.read_bytes()


def content(rounds, size=(4 << 20) + 3 * SECTOR, longest=48, ticks=0):
    """Noise, but for the third MiB. Its start tells the guest what to do."""
    data = bytearray(
        b"".join(
            random.Random(at).randbytes(min(size - at, 1 << 20)) for at in range(0, size, 1 << 20)
        )
    )
    data[2 << 20 : 3 << 20] = bytes(len(data[2 << 20 : 3 << 20]))
    data[:32] = struct.pack("<4Q", rounds, size // SECTOR, longest, ticks)
    return bytes(data)


@dataclass
class Request:
    kind: int
    where: slice
    data: bytes | None


@dataclass
class Scribbled:
    """A recording, the image that the guest ran on, and a copy of that from before."""

    path: Path
    image: Path
    before: Path
    start: bytes
    console: str = ""
    discards: bool = False

    def rounds(self):
        """The requests of each round that the guest completed."""
        for number, (lines, failures, said) in enumerate(_ROUND.findall(self.console)):
            assert number == int(said, 16)
            pairs = enumerate(re.findall(r"request=(\w+)\nkey=(\w+)", lines))
            yield [
                self._request(int(request, 16), int(key, 16))
                for lane, (request, key) in pairs
                if not int(failures, 16) >> lane & 1
            ]

    def _request(self, request, key):
        kind, size, start = request & 255, (request >> 8 & 255) * SECTOR, (request >> 16) * SECTOR
        data = bytes(size) if kind == ZEROES or (kind == DISCARD and self.discards) else None
        if kind == WRITE:
            keys = int.from_bytes(key.to_bytes(8, "little") * (size // 8))
            data = (int.from_bytes(self.start[:size]) ^ keys).to_bytes(size)
        return Request(kind, slice(start, start + size), data)

    def after_round(self, last):
        disk = bytearray(self.start)
        for _number, requests in zip(range(last + 1), self.rounds(), strict=False):
            for one in requests:
                if one.data:
                    disk[one.where] = one.data
        return bytes(disk)

    def drive(self, settings=""):
        image_format = "qcow2" if self.image.suffix == ".qcow2" else "raw"
        return ["-drive", f"file={self.image},format={image_format},if=none,id=disk{settings}"]


def round_times(recording):
    """A time in each round's pause, by the round's number."""
    rows = recording.console_rows()
    text = bytes(byte for _time, byte in rows).decode()
    found = re.finditer(r"round=(\w{16})\n", text)
    return {int(one[1], 16): rows[one.start()][0] for one in found}


def prepared(folder, start, overlay=False):
    """With `overlay`, the image is a qcow2 with small clusters and a backing file."""
    folder.mkdir(exist_ok=True)
    (image := folder / "disk.img").write_bytes(start)
    if overlay:
        backing, image = image, folder / "disk.qcow2"
        qemu_img("create", "-fqcow2", "-ocluster_size=4096", "-Fraw", "-b", backing.name, image)
    before = shutil.copy(image, image.with_stem("before"))
    return Scribbled(folder / "run.db", image, before, start)


def machine_for(kernel, run, device=VIRTIO, settings=""):
    return [*small_machine(kernel), "-nodefaults", *run.drive(settings), *device]


def record(kernel, run, device=VIRTIO, settings="", options=(), more=()):
    machine = [*machine_for(kernel, run, device, settings), *more]
    done = backwalk("record", "-o", run.path, "--timeout", 280, *options, "--", *machine)
    assert done.returncode == 1, done.stdout + done.stderr  # isa-debug-exit's status for 0
    run.console, run.discards = done.stdout, "discard=unmap" in settings
    return run
