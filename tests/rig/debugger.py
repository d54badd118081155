"""Drives the real gdb."""

import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager

from .command import BACKWALK, PATIENCE, read_until, running
from .kernels import SOURCES

_MARK = "<<<next>>>"
_VERSION = int(re.findall(rb" (\d+)\.", subprocess.check_output(["gdb", "--version"]))[0])
# What gdb says at either end of a recording.
NO_MORE = (
    "Reached end of recorded history" if _VERSION >= 16 else "No more reverse-execution history"
)


def answers_of(command, commands):
    """Run the commands in batch mode, and return what each printed."""
    script = [word for line in commands for word in ("-ex", f"echo {_MARK}", "-ex", line)]
    done = subprocess.run(
        [*map(str, command), "-nx", "-batch", f"--directory={SOURCES}", *script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    answers = done.stdout.split(_MARK)[1:]
    assert len(answers) == len(commands), done.stdout
    return answers


def plain_gdb(run, *commands, at="start", symbols=True, target=None):
    """gdb with none of our scripts, on a pipe unless a target is given."""
    target = target or f"| {BACKWALK} serve {run.path} --stdio --at {at}"
    files = [run.kernel] if symbols else []
    return answers_of(
        ["gdb", *files, "-ex", f"set remotetimeout {PATIENCE}", "-ex", f"target remote {target}"],
        commands,
    )


def backwalk_gdb(run, *commands, at="start", options=()):
    files = [run.kernel] if run.kernel else []
    times = ["--at", at] if at else []
    return answers_of([BACKWALK, "gdb", run.path, *files, *times, *options, "--"], commands)


def _relay(descriptor):
    with os.fdopen(descriptor, errors="replace") as lines:
        sys.stderr.writelines(lines)


@contextmanager
def serving(run, *options):
    """A stub on a free port of the loopback. Yields its address."""
    with running(BACKWALK, "serve", run.path, "--listen", "127.0.0.1:0", *options) as stub:
        address = re.search(r"127.0.0.1:\d+", read_until(stub.stderr, "\n"))[0]
        # A full pipe would block the stub, and a failing test should show what it said.
        threading.Thread(target=_relay, args=(os.dup(stub.stderr.fileno()),), daemon=True).start()
        yield address


def time_in(answer):
    return int(re.search(r"time (\d+)", answer)[1])


def value_in(answer):
    return int(re.search(r"\$\d+ = .*?(0x[0-9a-f]+|-?\d+)", answer)[1], 0)
