"""Keeps a debugger waiting through a long command, and cancels one that it has given up."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .wire import DisconnectedError, Wire

# gdb gives up on a silent stub after two seconds, and sees a Ctrl-C only when a packet comes.
_KEEPALIVE_SECONDS = 0.2
_cancellable = threading.Event()


class Cancelled(BaseException):
    """Like KeyboardInterrupt, it passes every handler of errors on its way."""


def cancel(*_signal: object) -> None:
    """A signal handler. It ends the command that is running, if there is one."""
    if _cancellable.is_set():
        _cancellable.clear()
        raise Cancelled


def _attend(wire: Wire, done: threading.Event) -> None:
    while not done.wait(_KEEPALIVE_SECONDS):
        try:
            wire.send("O")
            wire.poll()
            # After Ctrl-C gdb says nothing, and goes on to its next request.
            given_up = wire.interrupted or wire.packet_waiting
        except DisconnectedError:
            given_up = True
        if given_up:
            wire.interrupted = False
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)


@contextmanager
def attended(wire: Wire) -> Iterator[None]:
    """For the main thread only: a signal is what ends a wait for an engine, as Ctrl-C would."""
    signal.signal(signal.SIGUSR1, cancel)
    done = threading.Event()
    attendant = threading.Thread(target=_attend, args=(wire, done), daemon=True)
    attendant.start()
    try:
        try:
            _cancellable.set()
            yield
        finally:
            _cancellable.clear()
    finally:
        done.set()
        attendant.join()
