"""Keeps a debugger waiting through a long command, and cancels one that it has given up."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .wire import DisconnectedError, Wire

# gdb gives up on a silent stub after two seconds, and sees a Ctrl-C only when a packet comes.
_KEEPALIVE_SECONDS = 0.2
# A signal handler can take no lock, so this is no Event. It has an item while a command runs.
_cancellable: list[bool] = []


class Cancelled(KeyboardInterrupt):
    """It passes every handler of errors on its way."""


def cancel(*_signal: object) -> None:
    """A signal handler. It ends the command that is running, if there is one."""
    if _cancellable:
        _cancellable.clear()
        raise Cancelled


def _attend(wire: Wire, done: threading.Event) -> None:
    given_up = False
    while not done.wait(_KEEPALIVE_SECONDS):
        try:
            wire.send("O")
            wire.poll()
            # After Ctrl-C gdb says nothing, and goes on to its next request.
            given_up |= wire.interrupted or wire.packet_waiting
        except DisconnectedError:
            given_up = True
        if given_up:
            wire.interrupted = False
            # Until the command ends: a signal that comes just before a system call wakes nobody.
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)


def attended(wire: Wire, command: Callable[[], str]) -> str:
    """For the main thread only: a signal is what ends a wait for an engine, as Ctrl-C would."""
    signal.signal(signal.SIGUSR1, cancel)
    done = threading.Event()
    attendant = threading.Thread(target=_attend, args=(wire, done), daemon=True)
    attendant.start()
    try:
        try:
            _cancellable.append(True)
            return command()
        finally:
            _cancellable.clear()
    finally:
        done.set()
        attendant.join()


@contextmanager
def keeping_alive(wire: Wire) -> Iterator[None]:
    """For a packet whose reply may take long, and that allows no output meanwhile."""
    done = threading.Event()

    def fidget() -> None:
        with suppress(DisconnectedError):
            while not done.wait(_KEEPALIVE_SECONDS):
                wire.fidget()

    attendant = threading.Thread(target=fidget, daemon=True)
    attendant.start()
    try:
        yield
    finally:
        done.set()
        attendant.join()
