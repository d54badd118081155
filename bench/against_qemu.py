"""Questions about a boot, beside an unpatched build of the same QEMU with its own record/replay.

Rounds are interleaved. It prints Markdown tables of medians, with the least and the most.
"""

import argparse
import json
import shutil
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from machines import BACKWALK, Guest, record, stock_qemu
from measuring import (
    TIMEOUT_SECONDS,
    Samples,
    engines_of,
    peak_megabytes,
    percentile_99,
    phases_of,
    print_table,
    seconds_for,
    seconds_to_run,
)
from stubs import Stub, stub_of

import backwalk
from backwalk.symbols.table import Symbols

STEPS = 1000
# It is not written once the kernel runs, and shares its page with `jiffies`.
QUIET_NEIGHBOUR = "mod_tree"

Found = Iterator[tuple[str, float]]


def going_back(stub: Stub, symbols: Symbols, who: str) -> Found:
    """From the end of a boot, which the stub has not reached yet."""
    to_the_end = partial(stub.seconds_to_reach, f"1,{symbols.address_of('kernel_power_off'):x},1")
    to_the_end("c")
    yield f"{who} first reverse step", stub.seconds_for("bs")
    start_kernel = f"1,{symbols.address_of('start_kernel'):x},1"
    yield f"{who} start_kernel", stub.seconds_to_reach(start_kernel, "bc")
    to_the_end("c")
    watch = f"2,{symbols.address_of('saved_command_line'):x},8"
    # QEMU does not name the watchpoint when it stops going backwards.
    reply = b"T05" if who == "QEMU" else b"watch:"
    yield f"{who} saved_command_line", stub.seconds_to_reach(watch, "bc", reply)


def backwalk_after_a_boot(guest: Guest, scratch: Path) -> Found:
    path, symbols = scratch / "boot.db", Symbols(guest.symbols)
    yield "recorder megabytes", phases_of(*record(path), *guest.machine())["megabytes"]
    with closing(sqlite3.connect(path)) as db:
        pauses = [ns / 1e9 for (ns,) in db.execute("SELECT pause_ns FROM checkpoints WHERE id")]
    yield "pause", percentile_99(pauses)
    yield "verify -j1", seconds_to_run(BACKWALK, "verify", "-j1", path)
    yield "verify -j2", seconds_to_run(BACKWALK, "verify", "-j2", path)
    yield "index", seconds_to_run("taskset", "-c", "0", BACKWALK, "index", "-j1", path)
    yield "file megabytes", path.stat().st_size / 1e6
    with backwalk.open(path) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        last_write = partial(machine.last_write, symbols.address_of(QUIET_NEIGHBOUR), 8)
        yield "last of the quiet neighbour", seconds_for(last_write)
    serve = [BACKWALK, "serve", str(path), "--listen", "127.0.0.1:PORT"]
    with stub_of(*serve) as stub:
        yield from going_back(stub, symbols, "Backwalk")
    with stub_of(*serve, "--at", "end") as stub:
        stub.seconds_for("bs")
        for name, packet in (("reverse step", "bs"), ("forward step", "s")):
            yield name, statistics.median(stub.seconds_for(packet) for _ in range(STEPS))
        quiet = f"2,{symbols.address_of(QUIET_NEIGHBOUR):x},8"
        yield "quiet neighbour", stub.seconds_to_reach(quiet, "bc")
        yield "replay megabytes", max(map(peak_megabytes, engines_of(stub.pid)))


def snapshot_of_a_boot(qemu: list[str], disk: Path) -> Found:
    """`savevm` once the guest has booted and powered off, with its RAM as it left it."""
    ours, theirs = socket.socketpair()
    ours.settimeout(TIMEOUT_SECONDS)
    monitor = ["-chardev", f"socket,id=qmp,fd={theirs.fileno()}", "-mon", "qmp,mode=control"]
    command, quiet = [*qemu, *monitor, "-no-shutdown", "-S"], subprocess.DEVNULL
    with (
        ours,
        theirs,
        ours.makefile("rw") as channel,
        subprocess.Popen(command, stdin=quiet, stdout=quiet, pass_fds=[theirs.fileno()]) as process,
    ):

        def execute(name: str, awaited: str = '"return"', **arguments: str) -> None:
            print(json.dumps({"execute": name, "arguments": arguments}), file=channel, flush=True)
            next(line for line in channel if awaited in line)

        try:
            execute("qmp_capabilities")
            execute("cont", '"STOP"')
            save = {"command-line": "savevm booted"}
            yield "savevm", seconds_for(lambda: execute("human-monitor-command", **save))
        finally:
            process.kill()
    listing = subprocess.check_output(["qemu-img", "info", "--output=json", disk])
    yield "snapshot megabytes", json.loads(listing)["snapshots"][-1]["vm-state-size"] / 1e6


def qemu_after_a_boot(guest: Guest, scratch: Path) -> Found:
    disk = scratch / "snapshots.qcow2"
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", disk, "1M"], check=True)
    qemu = [*stock_qemu(), *guest.machine(), "-drive", f"file={disk},if=none,id=snapshots"]
    yield from snapshot_of_a_boot(qemu, disk)
    # QEMU goes back by loading a snapshot, and takes only the first by itself.
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", disk, "1M"], check=True)
    icount = f"shift=auto,rrfile={scratch}/boot.log,rrsnapshot=start"
    seconds_to_run(*qemu, "-icount", f"{icount},rr=record")
    replay = [*qemu, "-icount", f"{icount},rr=replay", "-S", "-gdb", "tcp:127.0.0.1:PORT"]
    with stub_of(*replay) as stub:
        yield from going_back(stub, Symbols(guest.symbols), "QEMU")


def print_tables(samples: Samples) -> None:
    ms, mb = partial(samples.of, unit=" ms", scale=1e3), partial(samples.of, unit=" MB")

    def faster(title: str, ours: str, theirs: str, baseline: str = "QEMU") -> list[str]:
        return [
            title,
            ms(ours),
            f"{baseline}: {ms(theirs)}",
            f"{samples.ratio(theirs, ours)} faster",
        ]

    def dearer(title: str, ours: str, theirs: str, baseline: str) -> list[str]:
        return [title, ms(ours), f"{baseline}: {ms(theirs)}", samples.ratio(ours, theirs)]

    back = {
        "first reverse step": "the first `reverse-stepi`",
        "start_kernel": "`reverse-continue` to `start_kernel`",
        "saved_command_line": "to the last write of `saved_command_line`",
    }
    rows = [faster(title, f"Backwalk {name}", f"QEMU {name}") for name, title in back.items()]
    rows += [
        dearer("a quiet variable in a busy page", "quiet neighbour", "verify -j1", "a replay"),
        dearer("`last` of that variable", "last of the quiet neighbour", "verify -j1", "a replay"),
        dearer("further reverse steps", "reverse step", "forward step", "a forward step"),
        faster("`verify -j2`", "verify -j2", "verify -j1", "`-j1`"),
        dearer("the index, on one core", "index", "verify -j1", "a replay"),
        faster("a checkpoint's pause, 99th percentile", "pause", "savevm", "`savevm`"),
        [
            "the file, with its index",
            mb("file megabytes"),
            f"one snapshot: {mb('snapshot megabytes')}",
            samples.ratio("file megabytes", "snapshot megabytes"),
        ],
        ["the recorder's memory", mb("recorder megabytes"), "", ""],
        ["a replay's memory", mb("replay megabytes"), "", ""],
    ]
    print_table(["after a boot", "Backwalk", "against", "ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="leave out QEMU's record/replay")
    options = parser.parse_args()
    if not shutil.which("qemu-img"):
        sys.exit("this needs qemu-img, from the package qemu-utils")
    samples, report = Samples(), partial(print, file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        guest = Guest(scratch)
        for _ in range(options.rounds):
            samples.add(backwalk_after_a_boot(guest, scratch), report)
            if not options.quick:
                samples.add(qemu_after_a_boot(guest, scratch), report)
    if not options.quick:
        print_tables(samples)


if __name__ == "__main__":
    main()
