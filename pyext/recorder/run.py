"""Runs the engine as a recorder. replay/engine/record/recorder.h describes their dialogue."""

import math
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
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from ..encryption import keyring
from ..encryption.keys import handover_to_engine
from ..engine.memory_budget import cache_megabytes
from ..engine.process import exit_description
from ..errors import ArgumentError, EngineError, Error
from ..host.installed import ENGINE
from . import drafts, timing
from .advice import with_advice
from .arguments import plan
from .daemon import Daemon
from .ending import Ending, Texts
from .keep import keep_facts
from .takeover import Takeover

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# The one about a guessed image format has two indented lines after it.
_WARNING = re.compile(r"warning:|^ {9}\S", re.IGNORECASE)
_POLL_SECONDS = 0.1
_NO_TEXTS = Texts()
_ENGINE_NAME = f"{ENGINE.name}: "


class StartError(ArgumentError):
    """QEMU has refused to build the machine. `status` is its own, and negative for a signal."""

    def __init__(self, cause: str, status: int) -> None:
        super().__init__(f"QEMU cannot start this machine: {with_advice(cause)}")
        self.cause, self.status = cause, status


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
    texts: Texts = _NO_TEXTS,
    keep: str | None = None,
    encrypt: bool = False,
    takeover: Takeover | None = None,
    followers: Sequence[Callable[[Path], AbstractContextManager[None]]] = (),
) -> Ending:
    """Record until the guest or the user ends it. Call it from the main thread.

    An old file stays until the new recording holds a step. If that never happens, this raises
    NothingRecordedError or another error. With -daemonize, only a forked child returns. Each of
    the `followers` is entered once the file has its name, and left when the recorder has ended.
    """
    planned = takeover.plan if takeover else plan(qemu_arguments, accel)
    limits = {} if keep is None else keep_facts(keep)
    if limits and planned.accel == "kvm" and not follow:
        raise ArgumentError("--keep drops only what has been timed: leave out --no-follow")
    if checkpoint_steps and planned.accel == "kvm":  # where only the timing pass counts steps
        limits["waypoint_steps"], checkpoint_steps = checkpoint_steps, 0
    drafts.check_output(output, planned, force)
    cache = cache_megabytes()
    if takeover:
        key, derive_key, daemon = takeover.key, None, takeover.daemon
    else:
        key, derive_key = None, keyring.promised_key(str(output)) if encrypt else None
        daemon = Daemon() if planned.daemonizes else None
    inherited = takeover.descriptors if takeover else []
    control, theirs = socket.socketpair()
    command = [
        f"record-{planned.accel}",
        cache,
        output.absolute(),
        theirs.fileno(),
        checkpoint_steps,
        *texts.engine_arguments(),
    ]
    with ExitStack() as stack:
        if not daemon:
            stack.enter_context(_terminal_restored())
        with theirs, handover_to_engine(bool(key or derive_key)) as handover:
            engine = stack.enter_context(
                subprocess.Popen(
                    [ENGINE, *handover.arguments, *map(str, command), *planned.arguments],
                    stdin=subprocess.DEVNULL if daemon else stdin,
                    stdout=subprocess.PIPE if daemon else None,
                    stderr=subprocess.PIPE,
                    pass_fds=[theirs.fileno(), *handover.descriptors, *inherited],
                    env=takeover.environment if takeover else None,
                )
            )
            stack.enter_context(control)  # closing it ends the engine, which is then waited for
            key = derive_key() if derive_key else key  # while QEMU builds the machine
            stack.enter_context(keyring.holding(key))
            handover.give(key)
        assert engine.stderr
        warnings = _await_machine(control, engine, takeover)
        signals = stack.enter_context(_ending_on_signals(control))
        lock = drafts.create(output, qemu_arguments, planned.accel, limits, key)
        if takeover:
            takeover.on_start()
        for notice in [*planned.notices, *warnings]:
            notify(notice)
        if daemon:
            daemon.detach(engine)
        with suppress(BrokenPipeError):
            control.send(b"G")
        waiting = [timing.beside_recorder] * (follow and planned.accel == "kvm") + [*followers]
        for _ in _relay_messages(engine.stderr, control, timeout, notify, takeover):
            while waiting and drafts.is_named(lock, output):
                stack.enter_context(waiting.pop(0)(output))
        last_word = b""
        with suppress(ConnectionResetError):  # it died before it had read the go-ahead
            last_word = control.recv(1 << 16)
    with lock, keyring.holding(key):
        drafts.remove(output)
        is_published = drafts.is_named(lock, output)
        kept = "nothing was recorded" + f", and {output} is as it was" * output.exists()
        if is_published:
            kept = f"{output} is valid up to its last commit"
        report, has_ended, failure = last_word.decode(errors="replace").partition("\n")
        if not has_ended:
            raise EngineError(f"the recorder {exit_description(engine.returncode)}; {kept}")
        if failure:
            raise Error(f"{failure}; {kept}")
        ending = texts.ending(report, engine.returncode, next(iter(signals), None))
        if not is_published:
            raise texts.nothing_recorded(report, ending, kept)
        drafts.note_ending(output, ending.by)
    return ending


def _lines(said: bytes) -> list[str]:
    lines = (line.removeprefix(_ENGINE_NAME) for line in said.decode(errors="replace").splitlines())
    return [line for line in lines if line and not line.startswith("terminating on signal")]


def errors_in(said: bytes) -> str:
    """What QEMU has printed, less its warnings, on one line."""
    return " ".join(line for line in _lines(said) if not _WARNING.search(line))


def _await_machine(
    control: socket.socket, engine: subprocess.Popen[bytes], takeover: Takeover | None
) -> list[str]:
    """Wait until QEMU has built the machine, and return its warnings."""
    assert engine.stderr
    said, messages = b"", engine.stderr.fileno()
    try:
        while messages in select.select([control.fileno(), messages], [], [])[0]:
            more = os.read(messages, 1 << 16)
            if not more:
                break
            said += more
            if takeover:
                takeover.pass_on(more)
        if control.recv(1) == b"R":
            return [] if takeover else _lines(said)
    except BaseException:
        engine.kill()
        raise
    said += (more := engine.stderr.read())
    if takeover:
        takeover.pass_on(more)
    cause = errors_in(said) or f"it {exit_description(engine.wait())}"
    raise StartError(cause, engine.wait())


def _relay_messages(
    messages: IO[bytes],
    control: socket.socket,
    timeout: float | None,
    notify: Callable[[str], None],
    takeover: Takeover | None,
) -> Iterator[None]:
    """Pass on what QEMU says until it exits, and tell it to when the time is up. Yields often."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while True:
        yield
        if (left := deadline - time.monotonic()) <= 0:
            control.shutdown(socket.SHUT_WR)
            deadline = math.inf
        elif select.select([messages], [], [], min(left, _POLL_SECONDS))[0]:
            if not (said := os.read(messages.fileno(), 1 << 16)):
                return
            if takeover:
                takeover.pass_on(said)
            else:
                for line in _lines(said):
                    notify(line)


@contextmanager
def _ending_on_signals(control: socket.socket) -> Iterator[list[str]]:
    """Yields the names of the signals that have come."""
    names = []

    def end(number: int, _frame: object) -> None:
        names.append(signal.Signals(number).name)
        control.shutdown(socket.SHUT_WR)

    before = [signal.signal(number, end) for number in ENDING_SIGNALS]
    try:
        yield names
    finally:
        for number, handler in zip(ENDING_SIGNALS, before, strict=True):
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
