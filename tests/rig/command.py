"""Runs the installed `backwalk` command."""

import os
import select
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

BACKWALK = Path(sys.executable).with_name("backwalk")
ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 300


def backwalk(*arguments, typed="", **options):
    return subprocess.run(
        [BACKWALK, *map(str, arguments)],
        input=typed,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=PATIENCE,
        check=False,
        **options,
    )


def output_of(*arguments):
    done = backwalk(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextmanager
def running(*command, **options):
    """A process with pipes, in a session of its own. It is killed if it is still there after."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*map(str, command)], bufsize=0, start_new_session=True, **pipes | options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(stream, text):
    """Read from a pipe or a descriptor until `text` has come, and return all of it."""
    descriptor = stream if isinstance(stream, int) else stream.fileno()
    deadline, seen = time.monotonic() + PATIENCE, b""
    while text.encode() not in seen:
        assert select.select([descriptor], [], [], max(0, deadline - time.monotonic()))[0], seen
        byte = os.read(descriptor, 1)
        assert byte, seen
        seen += byte
    return seen.decode(errors="replace")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def _text_unless_ended(path):
    """A thread or a process can end between its listing and the look at its file."""
    try:
        return path.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def children_of(pid, named=""):
    lists = (_text_unless_ended(task / "children") for task in Path(f"/proc/{pid}/task").iterdir())
    names = {int(c): _text_unless_ended(Path(f"/proc/{c}/comm")) for c in " ".join(lists).split()}
    return [child for child, name in names.items() if name and name.startswith(named)]
