"""Pauses and runs a guest that is being recorded. record/devices/run_control.h is the other end."""

import select
import socket
import struct
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from ..engine.protocol import StopReason

SOCKET_SETTING = "BACKWALK_RUN_CONTROL_FD"
_NO_CPU = 2**64 - 1
_ANSWER = struct.Struct("QQ")
# QEMU's BP_MEM_READ and BP_MEM_WRITE.
_FLAGS = {StopReason.BREAKPOINT: 0, StopReason.READ: 1, StopReason.WRITE: 2, StopReason.ACCESS: 3}
# They fit into one packet. The guest runs past any further ones.
_MOST_PLACES = 4096


class _Order(IntEnum):
    RELEASE = 0
    PAUSE = 1
    RUN = 2
    QUIT = 3


class Place(NamedTuple):
    """A breakpoint or a watchpoint, with no condition."""

    reason: StopReason
    address: int
    size: int
    physical: bool


class Pause(NamedTuple):
    """The recorder is about to commit a checkpoint at `time`."""

    time: int
    # If not, the monitor or the guest itself has stopped the machine.
    is_ordered: bool


def socket_pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


class RunControl:
    """Where a method returns None, the recording has ended."""

    def __init__(self, engine: socket.socket) -> None:
        self._engine = engine
        self.has_ended = False

    def _send(
        self, order: _Order, cpu: int = _NO_CPU, passes: int = 0, places: Iterable[Place] = ()
    ) -> None:
        words = [order, cpu, passes]
        for reason, *rest in list(places)[:_MOST_PLACES]:
            words += [_FLAGS[reason], *rest]
        with suppress(ConnectionError):  # the next answer tells of that
            self._engine.send(struct.pack(f"{len(words)}Q", *words))

    def _answer(self) -> Pause | None:
        with suppress(ConnectionError):
            if answer := self._engine.recv(_ANSWER.size):
                time, is_ordered = _ANSWER.unpack(answer)
                return Pause(time, bool(is_ordered))
        self.has_ended = True
        return None

    def pause(self) -> Pause | None:
        self._send(_Order.PAUSE)
        return self._answer()

    def run(
        self,
        places: Iterable[Place],
        *,
        hits_to_pass: int = 0,
        stepped_cpu: int | None = None,
        stop_on: int | None = None,
        seconds: float | None = None,
    ) -> Pause | None:
        """Until just after a hit, or a step of that CPU. Input on `stop_on` pauses it earlier."""
        self._send(
            _Order.RUN, _NO_CPU if stepped_cpu is None else stepped_cpu, hits_to_pass, places
        )
        awaited = [self._engine.fileno(), *([] if stop_on is None else [stop_on])]
        if awaited[0] not in select.select(awaited, [], [], seconds)[0]:
            self.pause()  # there is an answer for each of the two orders
        return self._answer()

    def release(self) -> None:
        self._send(_Order.RELEASE)

    def quit(self) -> None:
        self._send(_Order.QUIT)
