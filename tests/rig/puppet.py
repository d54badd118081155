"""Scripts for tests/guests/puppet.S, which draws on the screen, and runs of them."""

import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from backwalk import Recording
from backwalk.host.installed import ENGINE, FIRMWARE
from builder.guests import build_firmware

from .command import BACKWALK, PATIENCE, backwalk, read_until, running, wait_until
from .kernels import MACHINE, SOURCES
from .qmp import Qmp, served_at

TEXT, WINDOW = 0xB8000, 0xA0000
COLUMNS, ROWS = 80, 25
_ORDERS = "out8 out16 out32 in8 bios store8 store16 store32 load8 load16 sum noise copy pause spin"
_PIECE = 64 * 512


class Script:
    def __init__(self):
        self._orders = bytearray()
        # For each pause: its name, and whether the cursor blinks.
        self.scenes = []
        # A faster timer ends a pause sooner.
        self.out(0x43, 0x34).out(0x40, 0).out(0x40, 0x20)

    def order(self, name, ebx=0, ecx=0, edx=0):
        self._orders += struct.pack("<4I", _ORDERS.split().index(name), ebx, ecx, edx)
        return self

    def out(self, port, value, size=1):
        return self.order(f"out{8 * size}", 0, value, port)

    def store(self, address, value, size=1):
        return self.order(f"store{8 * size}", address, value)

    def load(self, address, size=1):
        return (
            self.order("sum", address, 1) if size == 4 else self.order(f"load{8 * size}", address)
        )

    def noise(self, address, size, seed=1):
        return self.order("noise", address, size // 4, seed)

    def bios(self, ax, bx=0, cx=0, dx=0):
        return self.order("bios", ax << 16 | bx, cx, dx)

    def sequencer(self, index, value):
        return self.out(0x3C4, value << 8 | index, 2)

    def graphics(self, index, value):
        return self.out(0x3CE, value << 8 | index, 2)

    def crtc(self, index, value):
        return self.out(0x3D4, value << 8 | index, 2)

    def attribute(self, index, value):
        return self.order("in8", edx=0x3DA).out(0x3C0, index).out(0x3C0, value).out(0x3C0, 0x20)

    def vbe(self, index, value):
        return self.out(0x1CE, index, 2).out(0x1CF, value, 2)

    def show_from(self, cell):
        return self.crtc(0x0C, cell >> 8).crtc(0x0D, cell & 0xFF)

    def mode(self, number):
        """By the video BIOS, with no cursor."""
        if number >= 0x100:
            return self.bios(0x4F02, number)
        return self.bios(number).bios(0x0100, cx=0x2000)

    def teletype(self, text):
        for code in text.replace("\n", "\r\n").encode("cp437"):
            self.bios(0x0E00 | code, 0x07)
        return self

    def write(self, row, column, text):
        for at, code in enumerate(text.encode("cp437"), row * COLUMNS + column):
            self.store(TEXT + 2 * at, 0x0700 | code, 2)
        return self

    def scroll(self):
        """As a small kernel does it. The row below the screen must be blank."""
        return self.order("copy", TEXT, COLUMNS * ROWS, TEXT + 2 * COLUMNS)

    def pause(self, name, blinks=False):
        self.scenes.append((name, blinks))
        return self.order("pause")

    def machine(self, folder, *more):
        """QEMU's arguments. The guest ends after the last order."""
        image = folder / "puppet.img"
        build_firmware(SOURCES / "puppet.S", image)
        orders = self._orders + struct.pack("<4I", 0, 0, 0, 0xF4)
        pieces = -(-len(orders) // _PIECE)
        sector = image.read_bytes()[:508] + struct.pack("<HH", pieces, 0xAA55)
        image.write_bytes((sector + orders).ljust(1 << 20, b"\0"))
        return ["-drive", f"file={image},format=raw", "-no-reboot", *MACHINE, *more]


@dataclass
class Scene:
    """What the guest had read by a pause, and QEMU's pictures, of which a cursor makes two."""

    name: str
    checksum: str
    pictures: list[np.ndarray]


def screendump(qmp, path):
    qmp("screendump", {"filename": str(path)})
    header = re.match(rb"P6\n(\d+) (\d+)\n255\n", content := path.read_bytes())
    width, height = map(int, header.groups())
    rows = np.frombuffer(content[header.end() :], np.uint8).reshape(height, -1)
    return rows[:, : 3 * width].reshape(height, width, 3)  # QEMU pads each row to four bytes


def _both_phases(qmp, path):
    found = {}

    def has_both():
        picture = screendump(qmp, path)
        found[picture.tobytes()] = picture
        return len(found) == 2

    wait_until(has_both)
    return list(found.values())


def _watch(script, folder, command):
    scenes, dump = [], folder / "screen.ppm"
    with running(*command, *served_at(folder / "qmp")) as guest, Qmp(folder / "qmp", guest) as qmp:
        for name, blinks in script.scenes:
            checksum = read_until(guest.stdout, ".")[-9:]
            pictures = _both_phases(qmp, dump) if blinks else [screendump(qmp, dump)]
            scenes.append(Scene(name, checksum, pictures))
            guest.stdin.write(b"g")
        assert guest.wait(PATIENCE) == 1, guest.stderr.read()
    return scenes


def in_plain_qemu(script, folder, *more):
    """With no recorder, so that QEMU's own card does everything."""
    return _watch(script, folder, [ENGINE, "-L", FIRMWARE, *script.machine(folder, *more)])


def while_recorded(script, folder, *more):
    """It records run.db."""
    record = [BACKWALK, "record", "-o", folder / "run.db", "--timeout", PATIENCE, "--"]
    return _watch(script, folder, [*record, *script.machine(folder, *more)])


def record(script, folder, *options, machine=()) -> Path:
    """The guest goes straight through its pauses."""
    arguments = ["-o", folder / "run.db", "--timeout", PATIENCE, *options]
    done = backwalk("record", *arguments, "--", *script.machine(folder, *machine), typed="g" * 999)
    assert done.returncode == 1, done.stderr
    return folder / "run.db"


def pause_times(recording):
    return [time for time, byte in recording.console_rows() if byte == ord(".")]


def pixels_of(screen):
    return np.frombuffer(screen.pixels, np.uint8).reshape(screen.height, screen.width, 3)


def decoded_png(content):
    """For the one kind that Backwalk writes."""
    assert content[:8] == b"\x89PNG\r\n\x1a\n"
    chunks, at = {}, 8
    while at < len(content):
        end = at + 8 + int.from_bytes(content[at : at + 4])
        assert zlib.crc32(content[at + 4 : end]) == int.from_bytes(content[end : end + 4])
        chunks[content[at + 4 : at + 8]], at = content[at + 8 : end], end + 4
    width, height, *kind = struct.unpack(">II5B", chunks[b"IHDR"])
    rows = np.frombuffer(zlib.decompress(chunks[b"IDAT"]), np.uint8).reshape(height, -1)
    assert kind == [8, 2, 0, 0, 0]
    assert not rows[:, 0].any()
    assert b"IEND" in chunks
    return rows[:, 1:].reshape(height, width, 3)


def check_replay(path, scenes):
    """Backwards, so that no picture comes from a replay that went on from the last."""
    with Recording(path) as recording, recording.replay() as machine:
        assert re.findall(r"[a-p]{8}\.", recording.console().decode()) == [
            scene.checksum for scene in scenes
        ]
        for scene, time in reversed(list(zip(scenes, pause_times(recording), strict=True))):
            machine.seek(time)
            ours = pixels_of(machine.screen())
            assert any(np.array_equal(ours, one) for one in scene.pictures), scene.name
