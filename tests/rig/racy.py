"""The guest in tests/guests/racy: six modules with a race each, and their fixed twins."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import linux_guest

from .kernels import SOURCES, linux_machine

RACY = SOURCES / "racy"
BUGS = {
    "sensor": "check then use",
    "spool": "an unlocked list",
    "supply": "a reference count",
    "filter": "publishing before initialising",
    "ledger": "an ABBA deadlock",
    "doorbell": "a lost wake-up",
}
HANGS = ("ledger", "doorbell")
# The deadlock's accesses all hold their locks.
DATA_RACES = tuple(name for name in BUGS if name != "ledger")

STARTS, PASSED = "test starts", "test passed"
FAILED = ("test failed", "BUG")


def guilty_lines(name):
    """The numbers of the lines on each side of the race. Any one of each side make the pair."""
    lines = list(enumerate((RACY / f"{name}.c").read_text().splitlines(), 1))
    return tuple(
        {number for number, line in lines if re.search(rf"/\* guilty:.* {side}\b", line)}
        for side in ("one", "other")
    )


def is_guilty(race, name):
    """Whether a race of `races --json` is this module's. Its lines may be those of callers."""
    first, second = (
        {
            line["line"]
            for frame in race[side]["stack"]
            for line in frame["lines"]
            if line["file"].endswith(f"/{name}.c")
        }
        for side in ("first", "second")
    )
    one, other = guilty_lines(name)
    return bool((first & one and second & other) or (first & other and second & one))


@dataclass
class Racy:
    """A folder with bzImage, vmlinux and an initrd. The .ko files lie beside vmlinux."""

    folder: Path

    @property
    def vmlinux(self):
        return self.folder / "vmlinux"

    def machine(self, module, repeat=1):
        """QEMU's arguments, for NAME or NAME_fixed. Repeats end at the first failure."""
        # On a loaded host, plain QEMU fails Linux's check of the timer.
        line = f"quiet no_timer_check cryptomgr.notests oops=panic racy={module} repeat={repeat}"
        return ["-smp", "2", *map(str, linux_machine(self.folder, line))]


def built_racy(debian, folder, modules=None):
    """`modules` are names such as sensor and sensor_fixed. The default is all twelve."""
    modules = modules or [name + twin for name in BUGS for twin in ("", "_fixed")]
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("bzImage", "vmlinux"):
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(debian / name)
    initrd = folder / "initrd.cpio"
    linux_guest.build_initrd(debian, RACY / "init.sh", [RACY / "exercise.c"], initrd)
    for module in modules:
        name = module.removesuffix("_fixed")
        flags = "" if name == module else "-DFIXED"
        linux_guest.build_module(debian, RACY / f"{name}.c", folder / f"{module}.ko", flags)
    with initrd.open("ab") as archive:
        listing = "\n".join(f"{module}.ko" for module in modules).encode()
        pack = ["cpio", "-o", "-Hnewc", "-R0:0", "--quiet"]
        subprocess.run(pack, input=listing, stdout=archive, cwd=folder, check=True)
    return Racy(folder)
