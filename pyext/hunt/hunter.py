"""The engines of a hunt. replay/engine/record/hunt/hunter.h describes the dialogue with one."""

import os
import socket
import struct
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..encryption.keys import Key, handed_to_engine
from ..engine.memory_budget import cache_megabytes
from ..engine.process import exit_description
from ..engine.protocol import (
    CHANCE,
    ORDER,
    RUN_OUTCOME,
    STALL,
    STALLED,
    RunEnd,
    members,
)
from ..errors import ArgumentError, EngineError
from ..host.installed import ENGINE, FIRMWARE
from ..recorder.advice import with_advice
from ..recorder.run import errors_in
from ..text.terminal import as_shown
from .guest import Guest
from .runs import Chance, Limits, Order, Outcome, Schedule, Stalled, Verdict
from .wording import ended_without

# A boot that sleeps reaches this in seconds. One that never does is ended by --timeout.
_BOOT = Order(Schedule(), Limits(steps=2**62, ns=1800 * 10**9))


class Hunter:
    """One engine. It boots at its first run, and can record its last into `output`."""

    def __init__(self, guest: Guest, output: Path, key: Key | None = None) -> None:
        self._guest = guest
        self._start: int | None = None
        self._socket, theirs = socket.socketpair()
        self._replies = self._socket.makefile("rb")
        self._messages = os.fdopen(os.memfd_create("engine-output"), "w+b")
        texts = [as_shown(text) for text in (guest.start_text or "", *guest.texts)]
        own = ["hunt", cache_megabytes(), output, theirs.fileno(), guest.seed, len(texts), *texts]
        with theirs, handed_to_engine(key) as handover:
            # In a session of its own, so that Ctrl-C in a terminal reaches only the hunt.
            self._process = subprocess.Popen(
                [ENGINE, *handover.arguments, *map(str, own), *guest.arguments, "-L", FIRMWARE],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._messages,
                pass_fds=[theirs.fileno(), *handover.descriptors],
                cwd=guest.folder,
                start_new_session=True,
            )

    def run(self, order: Order) -> Outcome:
        if self._start is None:
            boot = self._exchange(_BOOT)
            if boot.verdict.end is not RunEnd.TEXT:
                raise ArgumentError(ended_without("the boot", boot, [self._guest.start_text or ""]))
            self._start = boot.digest
        return self._exchange(order)

    def _rows(self, row: struct.Struct, count: int) -> Iterator[tuple[Any, ...]]:
        return row.iter_unpack(self._read(row.size * count))

    def _read(self, size: int) -> bytes:
        if len(data := self._replies.read(size)) < size:
            raise ConnectionResetError
        return data

    def _exchange(self, order: Order) -> Outcome:
        schedule = order.schedule
        turns = schedule.turn, schedule.turn_seed
        head = ORDER.pack(
            order.purpose, *order.limits, *turns, order.scramble, len(schedule.stalls)
        )
        try:
            stalls = b"".join(STALL.pack(*stall) for stall in schedule.stalls)
            self._socket.sendall(head + stalls, socket.MSG_NOSIGNAL)
            [(code, text, steps, ns, digest, stalled, chances, size)] = self._rows(RUN_OUTCOME, 1)
            end = members(RunEnd)[code]
            return Outcome(
                order,
                Verdict(end, self._guest.texts[text] if end is RunEnd.TEXT else None),
                steps,
                ns,
                digest,
                tuple(map(Stalled._make, self._rows(STALLED, stalled))),
                tuple(
                    Chance._make([*row, region]) for *row, _, region in self._rows(CHANCE, chances)
                ),
                self._read(size),
                self._start or digest,
            )
        except ConnectionError:
            raise self._why_it_ended() from None

    def _why_it_ended(self) -> Exception:
        status = self._process.wait()
        self._messages.seek(0)
        cause = errors_in(self._messages.read())
        if self._start is None and status > 0 and cause:
            return ArgumentError(f"cannot hunt on this machine: {with_advice(cause)}")
        return EngineError(f"the hunt's engine {exit_description(status)}: {cause}".rstrip(": "))

    def kill(self) -> None:
        """From any thread."""
        self._process.kill()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._replies, self._socket, self._messages):
            with suppress(OSError):
                file.close()


class Hunters:
    """As many engines as there are threads that call `run` at once."""

    def __init__(self, guest: Guest, output: Path, key: Key | None = None) -> None:
        self._guest, self._output, self._key = guest, output, key
        self._all: list[Hunter] = []
        self._idle: list[Hunter] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def _take(self) -> Hunter:
        with self._lock:
            if self._is_closed:
                raise EngineError("the hunt is over")
            if not self._idle:
                self._all.append(Hunter(self._guest, self._output, self._key))
                return self._all[-1]
            return self._idle.pop()

    def run(self, order: Order) -> Outcome:
        hunter = self._take()
        try:
            outcome = hunter.run(order)
        except BaseException:
            with self._lock:
                self._all.remove(hunter)
            hunter.close()
            raise
        with self._lock:
            self._idle.append(hunter)
            if self._is_closed:
                self._close_idle()
        return outcome

    def _close_idle(self) -> None:
        while self._idle:
            self._all.remove(hunter := self._idle.pop())
            hunter.close()

    def close(self) -> None:
        """A run that is under way raises an error in its own thread."""
        with self._lock:
            self._is_closed = True
            self._close_idle()
            for hunter in self._all:
                hunter.kill()
