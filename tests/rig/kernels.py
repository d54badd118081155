"""Builds and records the small kernels in tests/guests."""

import re
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from backwalk import StopReason, Trigger
from builder.guests import build_firmware, build_kernel

from .command import ROOT, backwalk

SOURCES = ROOT / "tests" / "guests"
MACHINE = "-m 32 -nic none -display none -serial stdio -device isa-debug-exit,iobase=0xf4".split()
# For a guest that counts on its own order of turns. Even a masked tick of the PIT can end a turn.
NO_PIT = "-machine", "pit=off"


def compiled(name, paging, folder):
    kernel = folder / f"{name}{paging}.elf"
    width = "-m64" if paging >= 4 else "-m32"
    build_kernel([SOURCES / f"{name}.c", SOURCES / "boot.S"], kernel, width, f"-DPAGING={paging}")
    return kernel


def symbols_of(program):
    listing = subprocess.run(["nm", program], capture_output=True, text=True, check=True).stdout
    return {
        name: int(at, 16) for at, name in re.findall(r"^(\w+) \w (\S+)$", listing, re.MULTILINE)
    }


@dataclass
class Run:
    """A recording, with the kernel that ran in it and what that printed."""

    path: Path
    kernel: Path
    console: str

    @cached_property
    def symbols(self):
        return symbols_of(self.kernel)

    @property
    def reports(self):
        return {name: int(value, 16) for name, value in re.findall(r"(\w+)=(\w+)", self.console)}

    def run_to(self, recording, machine, symbol):
        stop = machine.run(recording.end, [Trigger(StopReason.BREAKPOINT, self.symbols[symbol])])
        assert stop.reason is StopReason.BREAKPOINT
        return stop.time


def small_machine(kernel):
    return ["-kernel", kernel, "-cpu", "max", "-no-reboot", *MACHINE]


def recorded(name, paging, folder, *qemu_arguments, checkpoint_steps=None):
    kernel = compiled(name, paging, folder)
    path = kernel.with_suffix(".db")
    options = ["--checkpoint-steps", checkpoint_steps] if checkpoint_steps else []
    machine = [*small_machine(kernel), *qemu_arguments]
    done = backwalk("record", "-o", path, "--timeout", 280, *options, "--", *machine)
    assert done.returncode == 1, done.stdout + done.stderr  # isa-debug-exit's status for 0
    return Run(path, kernel, done.stdout)


def linux_machine(debian, parameters=""):
    files = ["-kernel", debian / "bzImage", "-initrd", debian / "initrd.cpio"]
    line = f"console=ttyS0 panic=-1 {parameters}"
    return ["-m", "256", *files, "-append", line, "-nographic", "-no-reboot", "-nic", "none"]


def recorded_linux(debian, path, parameters="", *qemu_arguments):
    machine = [*linux_machine(debian, parameters), *qemu_arguments]
    done = backwalk("record", "-o", path, "--timeout", 240, "--", *machine)
    assert done.returncode == 0, done.stdout + done.stderr
    return Run(path, debian / "vmlinux", done.stdout)


def firmware_machine(folder, source="firmware.S"):
    """QEMU's arguments for a machine that runs a firmware of ours and nothing else."""
    image = folder / "firmware.bin"
    build_firmware(SOURCES / source, image)
    return ["-bios", image, "-vga", "none", *MACHINE]
