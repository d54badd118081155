"""Runs the engine as a recorder. replay/engine/record/recorder.h describes their dialogue."""

import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import termios
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import IO, BinaryIO

from .. import store
from ..engine.cache import cache_megabytes
from ..engine.client import exit_description
from ..errors import ArgumentError, EngineError, Error
from ..installed import ENGINE
from ..store.connection import note_end
from ..store.files import check_overwrite, lock_as_recorder
from . import follower
from .arguments import Plan, plan
from .keep import keep_facts

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# The one about a guessed image format has two indented lines after it.
_WARNING = re.compile(r"warning:|^ {9}\S", re.IGNORECASE)
_ENGINE_NAME = f"{ENGINE.name}: "


def record(
    output: Path,
    qemu_arguments: Sequence[str],
    *,
    notify: Callable[[str], None],
    timeout: float | None = None,
    force: bool = False,
    checkpoint_steps: int = 0,
    accel: str | None = None,
    follow: bool = True,
    stdin: int | None = None,
    from_console: str | None = None,
    until_console: str | None = None,
    keep: str | None = None,
) -> int:
    """Record until the guest or the user ends it, and return QEMU's exit status.

    No file is touched until QEMU has built the machine. Call it from the main thread.
    """
    planned = plan(qemu_arguments, accel)
    if checkpoint_steps and planned.accel == "kvm":
        raise ArgumentError("--checkpoint-steps needs --accel tcg: nothing counts steps under KVM")
    if from_console is not None and not from_console.strip():
        raise ArgumentError("--from-console needs a text to wait for")
    if until_console is not None and not until_console.strip():
        raise ArgumentError("--until-console needs a text to wait for")
    limits = {} if keep is None else keep_facts(keep)
    if limits and planned.accel == "kvm" and not follow:
        raise ArgumentError("--keep drops only what the follower has timed: leave out --no-follow")
    _check_output(output, planned, force)
    cache = cache_megabytes()
    control, theirs = socket.socketpair()
    command = [
        ENGINE,
        f"record-{planned.accel}",
        cache,
        output.absolute(),
        theirs.fileno(),
        checkpoint_steps,
        from_console or "",
        until_console or "",
    ]
    with ExitStack() as stack:
        stack.enter_context(_terminal_restored())
        with theirs:
            engine = stack.enter_context(
                subprocess.Popen(
                    [*map(str, command), *planned.arguments],
                    stdin=stdin,
                    stderr=subprocess.PIPE,
                    pass_fds=[theirs.fileno()],
                )
            )
        stack.enter_context(control)  # closing it ends the engine, which is then waited for
        assert engine.stderr
        warnings = _await_machine(control, engine)
        stack.enter_context(_ending_on_signals(control))
        lock = _create(output, qemu_arguments, planned.accel, limits)
        if follow and planned.accel == "kvm":
            stack.enter_context(follower.following(output))
        for notice in [*planned.notices, *warnings]:
            notify(notice)
        with suppress(BrokenPipeError):
            control.send(b"G")
        _relay_messages(engine.stderr, control, timeout, notify)
        last_word = b""
        with suppress(ConnectionResetError):  # it died before it had read the go-ahead
            last_word = control.recv(4096)
    _draft_of(output).unlink(missing_ok=True)
    kept = (
        f"{output} is valid up to its last checkpoint"
        if output.exists()
        else "nothing was recorded"
    )
    if not last_word.startswith(b"F"):
        raise EngineError(f"the recorder {exit_description(engine.returncode)}; {kept}")
    if failure := last_word[1:].decode(errors="replace"):
        raise Error(f"{failure}; {kept}")
    if not output.exists():
        raise Error(f"the guest never printed {from_console!r} on its first serial port, so {kept}")
    with lock, store.writing(output) as db:
        db.execute("BEGIN IMMEDIATE")
        db.execute("UPDATE facts SET value = 1 WHERE name = 'complete'")
        note_end(db)
        db.commit()
    return engine.returncode


def _draft_of(output: Path) -> Path:
    """The engine renames it once it has the first checkpoint."""
    return Path(f"{output}-draft")


def _files_of(output: Path) -> list[Path]:
    return [_draft_of(output), *(Path(f"{output}{suffix}") for suffix in ("", *store.SIDE_FILES))]


def _check_output(output: Path, planned: Plan, force: bool) -> None:
    if not output.absolute().parent.is_dir():
        raise ArgumentError(f"cannot write {output}: its folder does not exist")
    if output.exists() and not output.is_file():
        raise ArgumentError(f"cannot write {output}: it exists, and is not a regular file")
    if output.resolve() in [path.resolve() for path in planned.inputs]:
        raise ArgumentError(f"cannot write {output}: the guest boots from it, or has it as a disk")
    check_overwrite(_files_of(output), force)


def _create(
    output: Path, qemu_arguments: Sequence[str], accel: str, limits: dict[str, int]
) -> BinaryIO:
    """The recording is live until the returned file is closed."""
    facts: dict[str, str | int | bytes] = {
        "accel": accel,
        "arguments": json.dumps(list(qemu_arguments)),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "backwalk": version("backwalk"),
        "complete": 0,
        **limits,
    }
    if accel == "kvm":
        facts |= {"patched_bytes": 0, "diverged_intervals": 0}
    try:
        for path in _files_of(output):
            path.unlink(missing_ok=True)
        store.create(_draft_of(output), facts)
        return lock_as_recorder(_draft_of(output))
    except OSError as error:
        raise Error(f"cannot write {output}: {error.strerror}") from error


def _lines(said: bytes) -> list[str]:
    lines = (line.removeprefix(_ENGINE_NAME) for line in said.decode(errors="replace").splitlines())
    return [line for line in lines if line and not line.startswith("terminating on signal")]


def _await_machine(control: socket.socket, engine: subprocess.Popen[bytes]) -> list[str]:
    """Wait until QEMU has built the machine, and return its warnings."""
    assert engine.stderr
    said, messages = b"", engine.stderr.fileno()
    try:
        while messages in select.select([control.fileno(), messages], [], [])[0]:
            more = os.read(messages, 1 << 16)
            if not more:
                break
            said += more
        if control.recv(1) == b"R":
            return _lines(said)
    except BaseException:
        engine.kill()
        raise
    said += engine.stderr.read()
    errors = [line for line in _lines(said) if not _WARNING.search(line)]
    cause = " ".join(errors) or f"it {exit_description(engine.wait())}"
    if "is not a valid device model" in cause:
        cause += "; Backwalk's QEMU lacks that device, so leave it out"
    raise ArgumentError(f"QEMU cannot start this machine: {cause}")


def _relay_messages(
    messages: IO[bytes],
    control: socket.socket,
    timeout: float | None,
    notify: Callable[[str], None],
) -> None:
    """Pass on what QEMU says until it exits, and tell it to when the time is up."""
    deadline = None if timeout is None else time.monotonic() + timeout
    while True:
        left = None if deadline is None else max(0, deadline - time.monotonic())
        if left == 0 or not select.select([messages], [], [], left)[0]:
            control.shutdown(socket.SHUT_WR)
            deadline = None
        elif said := os.read(messages.fileno(), 1 << 16):
            for line in _lines(said):
                notify(line)
        else:
            return


@contextmanager
def _ending_on_signals(control: socket.socket) -> Iterator[None]:
    before = [
        signal.signal(number, lambda *_: control.shutdown(socket.SHUT_WR))
        for number in _ENDING_SIGNALS
    ]
    try:
        yield
    finally:
        for number, handler in zip(_ENDING_SIGNALS, before, strict=True):
            signal.signal(number, handler)


@contextmanager
def _terminal_restored() -> Iterator[None]:
    """QEMU makes the terminal raw, and a QEMU that is killed leaves it so."""
    before = termios.tcgetattr(sys.stdin) if sys.stdin and sys.stdin.isatty() else None
    try:
        yield
    finally:
        if before and termios.tcgetattr(sys.stdin) != before:
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
