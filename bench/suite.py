"""The workloads of workloads.py, and how to build the machine for each."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from machines import BENCH, TITLES, Guest

from builder.guests import build_kernel

TEST_GUESTS = BENCH.parent / "tests" / "guests"
# The place of the disk's image in a machine's options.
IMAGE = "{image}"
ECHO = "user,id=n,restrict=on,guestfwd=tcp:10.0.2.100:7-cmd:cat"


@dataclass(frozen=True)
class Workload:
    """`count` is how much it does, which is about 1 to 3 seconds of plain QEMU."""

    name: str
    title: str
    count: int
    megabytes: int = 256
    options: str = ""

    @property
    def mark(self) -> str:
        """What the guest prints when it has done the work."""
        return self.name

    def build(self, scratch: Path, count: int) -> list[str]:
        raise NotImplementedError

    def machine(self, scratch: Path, scale: float) -> list[str]:
        """Build the guest in `scratch`, and return QEMU's options. Call `new_disk` for each run."""
        options = [word.replace(IMAGE, str(scratch / "disk")) for word in self.options.split()]
        return [*self.build(scratch, max(1, round(self.count * scale))), *options]

    def new_disk(self, scratch: Path) -> None:
        if IMAGE in self.options:
            with (scratch / "disk").open("wb") as image:
                image.truncate(256 << 20)


@dataclass(frozen=True)
class Bare(Workload):
    """A kernel of its own, from guest/bare/NAME.c."""

    def build(self, scratch: Path, count: int, *defined: str) -> list[str]:
        sources = [BENCH / "guest" / "bare" / f"{self.name}.c", TEST_GUESTS / "boot.S"]
        defined += ("-DPAGING=4", f'-DNAME="{self.name}"', f"-DCOUNT={count}")
        # GCC takes a small constant address for an offset from a null pointer.
        flags = ["-m64", "-O2", "--param=min-pagesize=0", f"-I{TEST_GUESTS}"]
        build_kernel(sources, scratch / "kernel.elf", *flags, *defined)
        rest = "-no-reboot -nic none -display none -serial stdio -device isa-debug-exit,iobase=0xf4"
        return ["-kernel", str(scratch / "kernel.elf"), "-m", str(self.megabytes), *rest.split()]


@dataclass(frozen=True)
class NoiseReader(Bare):
    """Its disk has `count` MiB of noise, and it is told the sum of their words."""

    def build(self, scratch: Path, count: int, *defined: str) -> list[str]:
        noise, total = random.Random(0), 0
        with (scratch / "noise").open("wb") as image:
            for _ in range(count):
                image.write(piece := noise.randbytes(1 << 20))
                total += sum(memoryview(piece).cast("Q"))
        machine = super().build(scratch, count, f"-DSUM={total % 2**64}u", *defined)
        return [*machine, "-drive", f"file={scratch / 'noise'},format=raw"]


@dataclass(frozen=True)
class Linux(Workload):
    """A job of guest/PROGRAM.c, after a boot of Debian's kernel."""

    program: str = "workloads"
    parameters: str = ""
    job: str = ""

    @property
    def mark(self) -> str:
        return self.job or self.name

    def build(self, scratch: Path, count: int) -> list[str]:
        guest = Guest(scratch, self.program)
        if self.name == "compile":
            guest.add_compiler()
        if ECHO in self.options:
            guest.add_network_driver()
        job = "" if self.name == "boot" else f"program={self.program} jobs={self.mark}:{count}"
        return guest.machine(f"{job} {self.parameters}", self.megabytes)


@dataclass(frozen=True)
class Application(Linux):
    program: str = "applications"


# These are also run with QEMU's own record/replay.
USUAL: Sequence[Workload] = [
    Linux(name, TITLES[name], count)
    for name, count in {"boot": 1, "hash": 2, "fork": 300, "mmap": 400, "age": 600}.items()
]
WORKLOADS: Sequence[Workload] = [
    *USUAL,
    Bare("strided", "strided stores over 96 MiB", 4_000_000, 128),
    Bare("sieve", "a sieve over 100 MB", 300, 128),
    Bare("random", "random writes over 1 GiB", 1_500_000, 1040),
    Linux("compile", "a compile", 1),
    Application("sqlite", "a SQLite load", 15),
    Application("jit", "a JIT", 12_000),
    Bare("pio", "a PIO disk", 100, 32, f"-drive file={IMAGE},format=raw"),
    Application(
        "network", "network streaming", 15, options=f"-netdev {ECHO} -device virtio-net,netdev=n"
    ),
    Application("console", "a console flood", 8000),
    Application("tables", "a page-table storm", 50),
    Application("pti", "system calls with PTI", 100_000, parameters="pti=on"),
    Bare("scroll", "a scrolling screen", 2000, 32),
    Linux("cpus", "four CPUs", 50, 512, "-smp 4", parameters="copies=4", job="mixed"),
    Bare("clocks", "polling clocks", 20_000_000, 32),
    Bare("flushes", "a storm of TLB flushes", 800, 32),
    Bare("interrupts", "a storm of IPIs and timers", 300_000, 32, "-smp 2 -cpu max"),
    Bare("patching", "code and data in one page", 15_000, 32),
    NoiseReader("dma", "DMA of noise", 512, 32),
]
