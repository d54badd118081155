"""Records Linux under disk, network, fork and swap load, and verifies and indexes it."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from machines import BACKWALK, BENCH, Guest
from measuring import engines_of, peak_megabytes, print_table

import backwalk

sys.path.insert(0, str(BENCH.parent / "tests"))

from rig.debian_guests import initrd, kernel

SAMPLES = 6


def machine(scratch: Path, seconds: int, rest: float) -> list[str]:
    guest, linux = Guest(scratch), kernel("6.1", "cloud-amd64")
    guest.kernel = linux.image
    initrd(linux, guest.initrd, init=BENCH / "guest" / "soak.sh", programs=[scratch / "workloads"])
    words = guest.machine(f"quiet seconds={seconds} rest={rest}", megabytes=160)
    for name in ("disk", "swap"):
        with (scratch / name).open("wb") as image:
            image.truncate(256 << 20)
        words += ["-drive", f"file={scratch / name},format=raw,if=virtio"]
    words += ["-netdev", "user,id=n,restrict=on,guestfwd=tcp:10.0.2.100:7-cmd:cat"]
    return [*words, "-device", "virtio-net-pci,netdev=n"]


def record(path: Path, words: list[str], seconds: int) -> None:
    command = [BACKWALK, "record", "-o", str(path), "--timeout", str(seconds + 600), "--", *words]
    rows, quiet = [], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=quiet) as recorder:
        for sample in range(1, SAMPLES + 1):
            time.sleep(seconds / SAMPLES)
            peak = max(map(peak_megabytes, engines_of(recorder.pid)), default=0)
            minute, size = sample * seconds / SAMPLES / 60, path.stat().st_size / 1e6
            rows.append([f"{minute:.3g}", f"{size:,.0f} MB", f"{peak:,.0f} MB"])
    print_table(["minute", "the file", "the recorder's peak memory"], rows)


def run_step(step: str, path: Path) -> int:
    started = time.monotonic()
    process = subprocess.Popen([BACKWALK, step, path])
    _, status, usage = os.wait4(process.pid, 0)
    seconds, peak = time.monotonic() - started, usage.ru_maxrss * 1024 / 1e6
    size = path.stat().st_size / 1e6
    print(f"{step}: {seconds:,.0f} s; its largest process {peak:,.0f} MB; the file {size:,.0f} MB")
    return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    # A round takes about a second. With no rest, an hour takes five to check and fills 20 GB.
    parser.add_argument("--rest", type=float, default=10, help="idle seconds after each round")
    parser.add_argument("--keep", type=Path, metavar="FILE", help="leave the recording there")
    options = parser.parse_args()
    seconds = round(options.minutes * 60)
    with tempfile.TemporaryDirectory() as name:
        path = options.keep or Path(name, "soak.db")
        record(path, machine(Path(name), seconds, options.rest), seconds)
        with backwalk.open(path) as recording:
            console = recording.console().decode(errors="replace").splitlines()
        if "the soak is over" not in console:
            sys.exit("\n".join(["the guest failed:", *console[-20:]]))
        print(console[console.index("the soak is over") - 1], flush=True)
        return bool(run_step("verify", path) or run_step("index", path))


if __name__ == "__main__":
    sys.exit(main())
